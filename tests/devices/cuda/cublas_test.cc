// Products that go to cuBLASLt, on the stand-ins and on each real GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "atb/atb.h"
#include "tests/devices/cuda/stand_in.h"
#include "tests/support/checks.h"
#include "tests/support/reference.h"

namespace atb::test::cuda {
namespace {

using enum DataType;
using Kernels = std::vector<std::string>;

constexpr std::int64_t kM = 19;
constexpr std::int64_t kN = 32;
constexpr std::int64_t kK = 27;

class Cublas : public OnEitherGpu {
 protected:
  Tensor random(DataType type, const Dims& shape) { return random_tensor(type, shape, ++seed_); }

  /// Compares with the cpu, which the table of cases checks. Returns the plan.
  Plan check(const Operation& operation, const Inputs& inputs, bool fast_math = false,
             double tolerance = 2e-5) {
    const Tensor expected = operation.run(inputs, Context())[0];
    const auto [outputs, plan] = run_on(context(fast_math), operation, inputs);
    const double rounding = expected.dtype() == kF32 ? 0 : spacing(expected.dtype(), 1);
    EXPECT_TRUE(near(outputs[0], to_doubles(expected), tolerance, tolerance + rounding))
        << plan.explain();
    return plan;
  }

 private:
  std::uint64_t seed_ = 0;
};

bool uses_cublas(const Plan& plan) {
  return std::ranges::any_of(plan.kernels(),
                             [](const auto& k) { return k.starts_with("cublaslt"); });
}

std::shared_ptr<const Operation> with_constant(const Tensor& weight) {
  return make_operation(GraphParam{.inputs = {"x"},
                                   .outputs = {"y"},
                                   .constants = {{"w", weight}},
                                   .nodes = {{LinearParam{}, {"x", "w"}, {"y"}}}});
}

TEST_P(Cublas, AddsABiasAndAResidualInOneStep) {
  for (const DataType type : {kF32, kF16, kBf16}) {
    const Plan plan =
        check(*make_operation(LinearParam{}), {random(type, {2, kM, kK}), random(type, {kN, kK}),
                                               random(type, {kN}), random(type, {2, kM, kN})});
    EXPECT_EQ(plan.kernels(), Kernels{"cublaslt_" + std::string(to_string(type)) + "_cuda"});
  }
}

TEST_P(Cublas, ReadsTransposedBatchedAndPaddedOperandsInPlace) {
  for (const bool turn_a : {false, true}) {
    for (const bool turn_b : {false, true}) {
      const auto matmul = make_operation(MatmulParam{.transpose_a = turn_a, .transpose_b = turn_b});
      const Tensor a = random(kF32, turn_a ? Dims{3, kK, kM} : Dims{3, kM, kK});
      const Tensor b = random(kF32, turn_b ? Dims{3, kN, kK} : Dims{3, kK, kN});
      for (const Inputs& inputs : {Inputs{a, b}, {rows_of(a, 1, 2), b}, {a, rows_of(b, 2, 3)}}) {
        EXPECT_EQ(check(*matmul, inputs).kernels(), Kernels{"cublaslt_f32_cuda"});
      }
    }
  }
  const Tensor padded = view(random(kF32, {kM, 40}), {kM, kK}, {40, 1});
  EXPECT_EQ(check(*make_operation(MatmulParam{}), {padded, random(kF32, {kK, kN})}).kernels(),
            Kernels{"cublaslt_f32_cuda"});
}

TEST_P(Cublas, LeavesWhatItsEpilogueLacksToASecondStep) {
  const Tensor x = random(kF16, {kM, kK});
  const Tensor weight = random(kF16, {kN, kK});
  const Tensor bias = random(kF32, {kN});
  for (const Activation activation : {Activation::kRelu, Activation::kGelu}) {
    const Plan plan =
        check(*make_operation(LinearParam{activation}), {x, weight, bias, random(kBf16, {kM, 1})});
    EXPECT_EQ(plan.kernels().size(), 2U);
    EXPECT_TRUE(uses_cublas(plan));
  }
  EXPECT_TRUE(uses_cublas(check(*make_operation(GatedLinearParam{}), {x, weight, bias})));
  // Neither may be rounded to f16 before the sum is.
  EXPECT_EQ(check(*make_operation(LinearParam{}), {x, weight, bias}).kernels().size(), 2U);
  EXPECT_EQ(check(*make_operation(LinearParam{}), {x, weight, {}, random(kF32, {kM, kN})})
                .kernels()
                .size(),
            2U);
}

TEST_P(Cublas, KeepsANanThroughRelu) {
  Doubles x(kM * kK, 1);
  x[5] = NAN;
  EXPECT_TRUE(uses_cublas(check(*make_operation(LinearParam{Activation::kRelu}),
                                {from_doubles(kF32, {kM, kK}, x), random(kF32, {kN, kK})})));
}

TEST_P(Cublas, RoundsF32OnlyWithFastMath) {
  const Tensor x = random(kF32, {kM, kK});
  const auto relu = make_operation(LinearParam{Activation::kRelu});
  const Plan tf32 = check(*relu, {x, random(kF32, {kN, kK}), random(kF32, {kN})}, true, 3e-2);
  EXPECT_EQ(tf32.kernels(), Kernels{"cublaslt_tf32_cuda"});
  EXPECT_TRUE(contains(tf32.explain(), {"TF32"}));

  const auto halves = with_constant(random(kF16, {kN, kK}));
  EXPECT_TRUE(contains(check(*halves, {x}).explain(), {"not by cuBLASLt: only fast_math"}));
  EXPECT_EQ(check(*halves, {x}, true, 1e-2).kernels().back(), "cublaslt_f16_cuda");
}

TEST_P(Cublas, TakesAGraphsPackedWeightButNotFewRows) {
  for (const DataType type : {kF32, kBf16}) {
    const auto linear = with_constant(random(type, {kN + 5, kK}));
    EXPECT_TRUE(uses_cublas(check(*linear, {random(kBf16, {kM, kK})})));
    EXPECT_FALSE(uses_cublas(check(*linear, {random(kBf16, {1, kK})})));
  }
}

TEST_P(Cublas, ReplaysOnePlanForTensorsOfAnyAlignment) {
  const Context gpu = context(false);
  const auto linear = make_operation(LinearParam{});
  const Tensor all = random(kF32, {kM * kK + 4});
  const Tensor on_gpu = gpu.to_device(all);
  const Tensor weight = random(kF32, {kN, kK});
  TensorPack pack{.inputs = {{}, gpu.to_device(weight)}, .outputs = {gpu.empty(kF32, {kM, kN})}};
  Plan plan;
  Buffer workspace;
  for (const std::int64_t offset : {0, 0, 1, 1, 0, 2}) {
    pack.inputs[0] = {kF32, {kM, kK}, on_gpu.data<float>() + offset, {.device = gpu.device()}};
    if (plan.kernels().empty()) {
      plan = linear->setup(pack, gpu);
      workspace = gpu.allocate(plan.workspace_bytes());
    }
    linear->execute(plan, pack, workspace, gpu);
    const Tensor expected =
        linear->run({view(all, {kM, kK}, {kK, 1}, offset), weight}, Context())[0];
    EXPECT_TRUE(near(gpu.to_host(pack.outputs[0]), to_doubles(expected), 2e-5, 2e-5));
  }
  EXPECT_EQ(machine().graph_launches, GetParam() == Gpu::kStandIn ? 3 : 0);
}

INSTANTIATE_TEST_SUITE_P(Cuda, Cublas, either_gpu(), testing::PrintToStringParamName());

using StandInCublas = StandIn;

TEST_F(StandInCublas, GivesWayToTheGeneratedGemmAndSaysWhy) {
  const auto linear = make_operation(LinearParam{});
  const Inputs inputs{random_tensor(kF32, {kM, kK}, 1), random_tensor(kF32, {kN, kK}, 2)};
  const Doubles expected = to_doubles(linear->run(inputs, Context())[0]);
  machine().has_algorithms = false;
  devices::cuda::Libraries missing = stand_ins();
  missing.cublas = devices::cuda::library({"libatb_no_cublas.so"});
  for (const auto& [libraries, why] :
       {std::pair(stand_ins(), "no algorithm"), {missing, "libatb_no_cublas.so"}}) {
    const auto [outputs, plan] = run_on(context_on(open_gpus(libraries)[0]), *linear, inputs);
    EXPECT_TRUE(near(outputs[0], expected, 2e-5, 2e-5));
    EXPECT_TRUE(contains(plan.explain(), {"not by cuBLASLt", why}));
  }
}

}  // namespace
}  // namespace atb::test::cuda
