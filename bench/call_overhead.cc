// What `execute` costs on top of the work: a 256-element add, against a function that does only
// that.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <numeric>

#include "atb/atb.h"

namespace {

constexpr std::int64_t kCount = 256;

// The compiler vectorises it for the best instruction set, as it would in a tuned program.
#if defined(__x86_64__)
[[gnu::target_clones("avx512f", "avx2", "default")]]
#else
[[gnu::noinline]]
#endif
void add(const float* a, const float* b, float* __restrict sum, std::int64_t count) {
#pragma GCC unroll 4
  for (std::int64_t i = 0; i < count; ++i) sum[i] = a[i] + b[i];
}

atb::Tensor counting() {
  atb::Tensor tensor = atb::Tensor::empty(atb::DataType::kF32, {kCount});
  std::iota(tensor.data<float>(), tensor.data<float>() + kCount, 1.0F);
  return tensor;
}

atb::TensorPack make_pack() {
  return {.inputs = {counting(), counting()}, .outputs = {counting()}};
}

void check(benchmark::State& state, const atb::TensorPack& pack) {
  const auto doubled = [](float input, float sum) { return sum == 2 * input; };
  if (!std::ranges::equal(pack.inputs[0].values<float>(), pack.outputs[0].values<float>(),
                          doubled)) {
    state.SkipWithError("the sum is wrong");
  }
}

void plain(benchmark::State& state) {
  const atb::TensorPack pack = make_pack();
  const float* a = pack.inputs[0].data<float>();
  const float* b = pack.inputs[1].data<float>();
  auto* sum = pack.outputs[0].data<float>();
  for ([[maybe_unused]] auto iteration : state) {
    add(a, b, sum, pack.outputs[0].size());
    benchmark::ClobberMemory();
  }
  check(state, pack);
}

void execute(benchmark::State& state) {
  const atb::Context context({.threads = static_cast<int>(state.range(0))});
  const atb::TensorPack pack = make_pack();
  const auto operation = atb::make_operation(atb::ElementwiseParam{.op = atb::ElementwiseOp::kAdd});
  const atb::Plan plan = operation->setup(pack, context);
  const atb::Buffer workspace = context.allocate(plan.workspace_bytes());
  for ([[maybe_unused]] auto iteration : state) {
    operation->execute(plan, pack, workspace, context);
  }
  check(state, pack);
}

}  // namespace

/// Takes Google Benchmark's flags, and then optionally a thread count.
int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const long threads = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1;
  benchmark::RegisterBenchmark("plain", plain)->MinTime(0.1);
  benchmark::RegisterBenchmark("execute", execute)->Arg(threads)->MinTime(0.1);
  benchmark::RunSpecifiedBenchmarks();
}
