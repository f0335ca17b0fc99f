// What the public Gemm reports, and the order that its calls must come in.
#include <algorithm>
#include <thread>

#include "atb/pack_weight.h"
#include "atb/registry.h"
#include "gemm/table.h"
#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

using enum DataType;

class Dispatcher : public testing::Test {
 protected:
  Buffer scratch() const { return guarded_workspace(gemm_.memory().scratch_bytes); }

  testing::AssertionResult runs_right(const Trial& trial) const {
    gemm_.run(trial.tensors, scratch(), context_);
    return matches(trial.tensors.d, expected_of(trial));
  }

  static Trial dense_trial(std::uint64_t seed = 1) {
    return product_of(random_tensor(kF32, {4, 40}, seed), random_tensor(kF16, {19, 40}, seed + 1));
  }

  Context context_{{.threads = 2}};
  Gemm gemm_;
};

TEST_F(Dispatcher, DoesNothingUntilItIsConfigured) {
  const Trial trial = dense_trial();
  EXPECT_FALSE(gemm_.configured());
  const Parts parts = {"Gemm", "not configured"};
  EXPECT_TRUE(throws_error([&] { gemm_.kernel(); }, parts));
  EXPECT_TRUE(throws_error([&] { gemm_.weights(); }, parts));
  EXPECT_TRUE(throws_error([&] { gemm_.memory(); }, parts));
  EXPECT_TRUE(throws_error([&] { gemm_.explain(); }, parts));
  EXPECT_TRUE(throws_error([&] { gemm_.prepare(trial.tensors.b, {}, context_); }, parts));
  EXPECT_TRUE(throws_error([&] { gemm_.run(trial.tensors, {}, context_); }, parts));
  gemm_.configure(trial.param, trial.tensors, context_);
  EXPECT_TRUE(gemm_.configured());
  EXPECT_TRUE(runs_right(trial));
}

TEST_F(Dispatcher, NeedsNoDataBeforeItRuns) {
  const Trial trial = dense_trial();
  const GemmTensors shapes{
      {kF32, {4, 40}, nullptr}, {kF16, {19, 40}, nullptr}, {kF32, {4, 19}, nullptr}};
  EXPECT_TRUE(Gemm::validate(trial.param, shapes, context_).ok());
  gemm_.configure(trial.param, shapes, context_);
  EXPECT_TRUE(
      throws_error([&] { gemm_.run(shapes, scratch(), context_); }, {"Gemm", "'a'", "data"}));
  EXPECT_TRUE(runs_right(trial));
}

TEST_F(Dispatcher, AFailedConfigureLeavesItAsItWas) {
  Trial trial = dense_trial();
  trial.param.constant_b = true;
  EXPECT_THROW(gemm_.configure({}, trial.tensors, context_), Error);
  EXPECT_FALSE(gemm_.configured());
  gemm_.configure(trial.param, trial.tensors, context_);
  gemm_.prepare(trial.tensors.b, context_.allocate(gemm_.memory().persistent_bytes), context_);
  EXPECT_THROW(gemm_.configure({}, trial.tensors, context_), Error);
  EXPECT_EQ(gemm_.weights(), GemmWeights::kConstant);
  EXPECT_TRUE(runs_right(trial));
}

TEST_F(Dispatcher, PacksAConstantWeightOnceAndThenLetsItGo) {
  Trial trial = dense_trial();
  trial.param.constant_b = true;
  const Expected expected = expected_of(trial);
  gemm_.configure(trial.param, trial.tensors, context_);
  EXPECT_EQ(gemm_.weights(), GemmWeights::kConstant);
  EXPECT_EQ(gemm_.memory().persistent_bytes, packed_bytes(kF16, {19, 40}, Layout::kPacked));
  EXPECT_EQ(gemm_.memory().alignment, Buffer::kAlignment);
  EXPECT_FALSE(contains(gemm_.explain(), {"on each call"}));
  EXPECT_TRUE(throws_error([&] { gemm_.run(trial.tensors, scratch(), context_); }, {"prepare"}));

  gemm_.prepare(trial.tensors.b, guarded_workspace(gemm_.memory().persistent_bytes), context_);
  EXPECT_EQ(trial.tensors.b.owner().use_count(), 1);
  copy_elements(Tensor::zeros(kF16, {19, 40}), trial.tensors.b);
  gemm_.run(trial.tensors, scratch(), context_);
  EXPECT_TRUE(matches(trial.tensors.d, expected));

  gemm_.configure(trial.param, trial.tensors, context_);
  EXPECT_TRUE(throws_error([&] { gemm_.run(trial.tensors, scratch(), context_); }, {"prepare"}));
}

TEST_F(Dispatcher, PrepareRefusesTheWrongWeightOrMemory) {
  Trial trial = dense_trial();
  trial.param.constant_b = true;
  gemm_.configure(trial.param, trial.tensors, context_);
  const std::size_t bytes = gemm_.memory().persistent_bytes;
  const Buffer memory = context_.allocate(bytes + 64);
  const Tensor& b = trial.tensors.b;
  const auto refuses = [&](const Tensor& weight, const Buffer& persistent, const Parts& parts) {
    return throws_error([&] { gemm_.prepare(weight, persistent, context_); }, parts);
  };
  EXPECT_TRUE(refuses(rows_of(b, 0, 18), memory, {"Gemm", "[18, 40]", "[19, 40]"}));
  EXPECT_TRUE(refuses(Tensor::zeros(kF32, {19, 40}), memory, {"f32", "f16"}));
  EXPECT_TRUE(refuses(pack_weight(b), memory, {"packed", "strided"}));
  EXPECT_TRUE(refuses(Tensor(kF16, {19, 40}, nullptr), memory, {"no data"}));
  EXPECT_TRUE(refuses(Tensor(kF16, {19, 40}, memory.data()), memory, {"overlaps"}));
  EXPECT_TRUE(refuses(b, {memory.data(), bytes - 1}, {"persistent", std::to_string(bytes)}));
  EXPECT_TRUE(refuses(b, {static_cast<std::byte*>(memory.data()) + 4, bytes}, {"aligned", "64"}));
}

TEST_F(Dispatcher, ReadsADenseOrPackedWeightAnewInEachRun) {
  for (const Layout layout : {Layout::kStrided, Layout::kPacked, Layout::kInt4Group32}) {
    const bool dense = layout == Layout::kStrided;
    const auto trial_of = [&](std::uint64_t seed) {
      Trial trial = dense_trial(seed);
      trial.param.constant_b = !dense;  // Which says nothing about a packed one.
      if (!dense) trial.tensors.b = pack_weight(trial.tensors.b, layout);
      return trial;
    };
    const Trial first = trial_of(1);
    gemm_.configure(first.param, first.tensors, context_);
    EXPECT_EQ(gemm_.weights(), dense ? GemmWeights::kDense : GemmWeights::kPacked);
    EXPECT_EQ(gemm_.kernel().b_layout, dense ? Layout::kPacked : layout);
    EXPECT_EQ(gemm_.memory().persistent_bytes, 0U);
    EXPECT_EQ(static_cast<bool>(contains(gemm_.explain(), {"on each call"})), dense);
    gemm_.prepare(first.tensors.b, {}, context_);
    EXPECT_TRUE(runs_right(first));
    EXPECT_TRUE(runs_right(trial_of(5)));
  }
}

TEST_F(Dispatcher, RunRefusesWhatWasNotConfiguredAndWritesNothing) {
  Trial trial = plain_trial(WeightKind::kInt8, {4, 40, 40}, 1);
  trial.tensors.d = poisoned({kF32, {4, 40}});
  const GemmTensors& good = trial.tensors;
  gemm_.configure(trial.param, good, context_);
  const auto refuses = [&](Tensor GemmTensors::* member, const Tensor& other, const Parts& parts) {
    GemmTensors tensors = good;
    tensors.*member = other;
    return throws_error([&] { gemm_.run(tensors, scratch(), context_); }, parts);
  };
  EXPECT_TRUE(
      refuses(&GemmTensors::a, rows_of(good.a, 0, 3), {"Gemm", "'a'", "[3, 40]", "[4, 40]"}));
  EXPECT_TRUE(refuses(&GemmTensors::a, restrided(good.a, Striding::kPaddedRows), {"strides"}));
  EXPECT_TRUE(refuses(&GemmTensors::b, pack_weight(unpacked(good.b), Layout::kInt4Group32),
                      {"'b'", "int4_group32", "int8"}));
  EXPECT_TRUE(refuses(&GemmTensors::bias, {}, {"'bias'", "absent"}));
  EXPECT_TRUE(refuses(&GemmTensors::a, good.d, {"'a'", "'d'", "overlap"}));
  EXPECT_TRUE(refuses(&GemmTensors::d, Tensor(good.d.data<const float>(), {4, 40}), {"read-only"}));
  ASSERT_GT(gemm_.memory().scratch_bytes, 0U);
  EXPECT_TRUE(throws_error([&] { gemm_.run(good, {}, context_); },
                           {"0 bytes", std::to_string(gemm_.memory().scratch_bytes)}));
  for (const Context& other : contexts_per_isa()) {
    if (other.isa() == context_.isa()) continue;
    EXPECT_TRUE(
        throws_error([&] { gemm_.run(good, scratch(), other); }, {std::string(other.isa())}));
  }
  EXPECT_TRUE(elements_untouched(good.d));
}

TEST_F(Dispatcher, ServesSeveralThreadsAtOnce) {
  const Trial trial = plain_trial(WeightKind::kInt8, {40, 70, 300}, 1);
  const Tensor expected = result_of(trial, context_);
  gemm_.configure(trial.param, trial.tensors, context_);
  std::vector<std::jthread> threads(3);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      GemmTensors own = trial.tensors;
      own.d = Tensor::zeros(kF32, expected.shape());
      for (int i = 0; i < 10; ++i) {
        gemm_.run(own, scratch(), context_);
        EXPECT_TRUE(same_bits(own.d, expected));
      }
    });
  }
}

TEST_F(Dispatcher, TakesTheCheapestKernelThatTheInstructionSetAllows) {
  for (const Context& capped : contexts_per_isa()) {
    const core::Isa cap = core::choose_isa(capped.isa());
    for (const WeightKind kind : kWeightKinds) {
      for (const std::int64_t m : {1, 3, 200}) {
        const Trial trial = plain_trial(kind, {m, 35, 40}, 1);
        const std::vector<GemmKernel> kernels = Gemm::kernels(trial.param, trial.tensors, capped);
        ASSERT_FALSE(kernels.empty());
        EXPECT_TRUE(std::ranges::is_sorted(kernels, {}, &GemmKernel::cost));
        for (const GemmKernel& kernel : kernels) {
          const core::Isa isa = core::choose_isa(kernel.isa);
          EXPECT_TRUE(isa == cap || isa == parent_of(cap) || isa == base_of(cap)) << kernel.name;
          EXPECT_EQ(kernel.optimized, isa != core::Isa::kPortable);
          EXPECT_EQ(kernel.b_layout, trial.tensors.b.layout());
          EXPECT_GT(kernel.cost, 0);
        }
        gemm_.configure(trial.param, trial.tensors, capped);
        EXPECT_EQ(gemm_.kernel().name, kernels.front().name);
        EXPECT_TRUE(contains(gemm_.explain(), {kernels.front().name}));
      }
    }
  }
}

TEST_F(Dispatcher, ChoosesAsLinearAndQuantizedLinearDo) {
  for (const WeightKind kind : kWeightKinds) {
    for (const std::int64_t m : {1, 200}) {
      const GemmTensors t = plain_trial(kind, {m, 35, 40}, 1).tensors;
      gemm_.configure({}, t, context_);
      const auto operation = kind == WeightKind::kBytes ? make_operation(QuantizedLinearParam{})
                                                        : make_operation(LinearParam{});
      EXPECT_EQ(operation->setup({{t.a, t.b, t.bias}}, context_).kernels().back(),
                gemm_.kernel().name);
    }
  }
}

TEST_F(Dispatcher, AKernelThatIsNamedIsUsedWhateverTheCap) {
  const Context lowest({.threads = 1, .isa = supported_isas().back()});
  for (const gemm::MicroKernel& kernel : gemm::table()) {
    Trial trial = plain_trial(kernel.weights, {7, 35, 40}, 1);
    trial.param = {.fast_math = is_fast_math(kernel), .kernel = gemm::name_of(kernel)};
    gemm_.configure(trial.param, trial.tensors, lowest);
    EXPECT_EQ(gemm_.kernel().name, trial.param.kernel);
    EXPECT_EQ(gemm_.kernel().isa, to_string(kernel.isa));
    EXPECT_TRUE(contains(gemm_.explain(), {trial.param.kernel}));
    EXPECT_TRUE(matches(result_of(trial, lowest), expected_of(trial, is_fast_math(kernel))));
  }
}

TEST_F(Dispatcher, SaysWhenFastMathHasNoEffect) {
  const Trial trial = plain_trial(core::WeightKind::kF32, {7, 35, 40}, 1);
  gemm_.configure({.fast_math = true}, trial.tensors, Context({.isa = supported_isas().back()}));
  EXPECT_TRUE(contains(gemm_.explain(), {"fast_math has no effect"}));
}

TEST_F(Dispatcher, FusesExactlyTheActivationsThatItLists) {
  using enum Activation;
  const std::vector all = {kRelu, kGelu, kGeluTanh, kGeluQuick, kSilu, kSigmoid, kTanh};
  for (const DataType type : {kF32, kF16, kBf16, kU8, kI8, kI32, kU32}) {
    const bool requantizes = size_of(type) == 1;
    const std::vector<Activation> fused = Gemm::fused_activations(type);
    EXPECT_EQ(fused, is_real(type) ? all
                     : requantizes ? std::vector{kRelu}
                                   : std::vector<Activation>{});
    Trial trial = is_real(type)
                      ? dense_trial()
                      : product_of(random_bits(kU8, {4, 9}, 1), random_bits(kU8, {19, 9}, 2));
    trial.tensors.d = Tensor::zeros(type, {4, 19});
    if (requantizes) trial.tensors.scale = from_doubles(kF32, {}, {1e-3});
    for (const Activation activation : all) {
      trial.param.activation = activation;
      if (std::ranges::count(fused, activation) > 0) {
        EXPECT_TRUE(matches(result_of(trial, context_), expected_of(trial))) << describe(trial);
      } else {
        EXPECT_TRUE(throws_error([&] { result_of(trial, context_); }, {"does not fuse"},
                                 ErrorCode::kUnsupported));
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
