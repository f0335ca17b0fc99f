// The table of operator cases on CUDA, as far as that goes without a GPU: NVRTC compiles their
// kernels, and some run on the stand-ins. ATB_TEST_WHOLE_TABLE compiles every one.
#include <gtest/gtest.h>

#include <cstdlib>
#include <map>
#include <set>
#include <utility>

#include "atb/atb.h"
#include "core/fail.h"
#include "ops/device/tensor_core_attention.h"
#include "tests/compiler/random_program.h"
#include "tests/devices/cuda/stand_in.h"
#include "tests/ops/table.h"
#include "tests/support/checks.h"
#include "tests/support/packed.h"

namespace atb::test::cuda {
namespace {

bool wants_all() { return std::getenv("ATB_TEST_WHOLE_TABLE") != nullptr; }

/// A stand-in with the real NVRTC.
std::shared_ptr<core::Accelerator> compiler_for(int architecture) {
  machine().architecture = architecture;
  devices::cuda::Libraries libraries = stand_ins();
  libraries.nvrtc = {};
  return open_gpus(libraries)[0];
}

/// A CUDA device that only collects sources. It has no cuBLASLt, so every GEMM is generated.
class Collector final : public core::Accelerator {
 public:
  Device device() const override { return gpu_->device(); }
  const core::DeviceTraits& traits() const override { return gpu_->traits(); }
  Buffer allocate(std::size_t bytes) override { return gpu_->allocate(bytes); }
  bool may_hold(const void* first, std::size_t bytes) const override {
    return gpu_->may_hold(first, bytes);
  }
  std::shared_ptr<const core::DeviceKernel> build(const std::string& source) override {
    sources_.push_back(source);
    return std::make_shared<core::DeviceKernel>();
  }
  std::unique_ptr<core::Stream> open_stream(std::optional<void*> borrowed) override {
    return gpu_->open_stream(borrowed);
  }

  /// Compiles the new kernels: all, or those of an operator's first few kinds of last step.
  void compile(const Context& context, const Operation& operation, Inputs inputs, bool all) {
    const std::vector<InputInfo>& infos = operation.info().inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (inputs[i].defined() && !infos[std::min(i, infos.size() - 1)].decides_shape) {
        inputs[i] = context.to_device(inputs[i]);
      }
    }
    const std::vector<std::string> kernels = operation.setup({.inputs = inputs}, context).kernels();
    const std::vector<std::string> fresh = std::exchange(sources_, {});
    if (fresh.empty()) return;
    std::set<std::string>& seen = seen_[operation.info().type];
    if (!all && (seen.size() == 4 || !seen.insert(kernels.back()).second)) return;
    for (const std::string& source : fresh) EXPECT_NO_THROW(gpu_->build(source));
    compiled += std::ssize(fresh);
  }

  std::int64_t compiled = 0;

 private:
  std::shared_ptr<core::Accelerator> gpu_ = compiler_for(90);
  std::vector<std::string> sources_;
  std::map<std::string, std::set<std::string>> seen_;
};

class Nvrtc : public StandIn {
 protected:
  void compile(const Operation& operation, const Inputs& inputs, bool all = wants_all()) {
    if (!context_) {
      // Kernels are cached by the address of their device, so no other may come to have it.
      static auto& kept = *new std::vector<std::shared_ptr<Collector>>;
      collector_ = kept.emplace_back(std::make_shared<Collector>());
      context_ = context_on(collector_);
    }
    collector_->compile(*context_, operation, inputs, all);
    RecordProperty("compiled", std::to_string(compiled()));
  }
  std::int64_t compiled() const { return collector_ ? collector_->compiled : 0; }

 private:
  std::shared_ptr<Collector> collector_;
  std::optional<Context> context_;
};

// NOLINTNEXTLINE(misc-multiple-inheritance): GoogleTest's way to give a fixture a parameter.
class NvrtcTable : public Nvrtc, public testing::WithParamInterface<std::string> {};

TEST_P(NvrtcTable, CompilesTheKernels) {
  for (const Case& each : table_of(GetParam()).cases) {
    SCOPED_TRACE(describe(each));
    EXPECT_NO_THROW(compile(*each.operation, each.inputs));
    if (HasFailure()) return;
  }
}

INSTANTIATE_TEST_SUITE_P(Operators, NvrtcTable, testing::ValuesIn(family_names()),
                         [](const auto& family) { return family.param; });

TEST_F(Nvrtc, CompilesGemmGemvAndGatherForEachPackedLayout) {
  std::vector<Tensor> weights;
  weights.reserve(kFloats.size() + kQuantizedLayouts.size());
  for (const DataType type : kFloats)
    weights.push_back(pack_weight(random_tensor(type, {32, 256}, 1)));
  for (const Layout layout : kQuantizedLayouts) {
    if (wants_all() || group_of(layout) <= 32) {
      weights.push_back(pack_weight(random_tensor(kF32, {32, 256}, 1), layout));
    }
  }
  for (const Tensor& weight : weights) {
    for (const std::int64_t rows : {1, 100}) {
      compile(*make_operation(LinearParam{}), {random_tensor(kF32, {rows, 256}, 2), weight}, true);
    }
    compile(*make_operation(GatherParam{}), {weight, list({1, 2})}, true);
  }
  EXPECT_GE(compiled(), 18);
}

TEST_F(Nvrtc, CompilesRandomlyScheduledFormulas) {
  const std::uint64_t count = wants_all() ? 100 : 8;
  std::map<std::string, int> changes;
  for (std::uint64_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const RandomProgram program(seed, 0);
    compile(*schedule_randomly(program, seed, changes), program.inputs, true);
  }
  EXPECT_GE(compiled(), count);
}

TEST_F(Nvrtc, CompilesTensorCoreAttentionForEachArchitecture) {
  for (const int architecture : {80, 90, 120}) {
    if (architecture != 90 && !wants_all()) continue;
    const auto gpu = compiler_for(architecture);
    for (std::int64_t size = 16; size <= 128; size += 16) {
      if (size != 64 && !wants_all()) continue;
      for (const auto& [type, parts] :
           {std::pair(kF32, 1), {kF16, 1}, {kF16, 2}, {kBf16, 1}, {kBf16, 3}}) {
        EXPECT_NO_THROW(gpu->build(ops::device::tensor_core_attention_source(type, size, parts)));
      }
    }
  }
}

}  // namespace
}  // namespace atb::test::cuda
