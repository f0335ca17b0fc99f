// What `execute` costs on top of the work: a 256-element add against a function that does only
// that, and plugins' operators against built-in ones on a single element.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <numeric>
#include <string>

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

void time_execute(benchmark::State& state, const atb::Operation& operation,
                  const atb::TensorPack& pack) {
  const atb::Context context({.threads = static_cast<int>(state.range(0))});
  const atb::Plan plan = operation.setup(pack, context);
  const atb::Buffer workspace = context.allocate(plan.workspace_bytes());
  for ([[maybe_unused]] auto iteration : state) operation.execute(plan, pack, workspace, context);
}

void execute(benchmark::State& state) {
  const atb::TensorPack pack = make_pack();
  time_execute(state, *atb::make_operation("Elementwise", {{"op", "add"}}), pack);
  check(state, pack);
}

/// Registers a call of an operator whose inputs are each a single 1.
void add_tiny_call(const char* name, long threads, const std::string& type,
                   const atb::Params& params, std::size_t inputs, float expected) {
  const auto body = [=](benchmark::State& state) {
    const atb::TensorPack pack{.inputs = {inputs, atb::Tensor::from<float>({1})},
                               .outputs = {atb::Tensor::from<float>({0})}};
    time_execute(state, *atb::make_operation(type, params), pack);
    if (!(std::abs(*pack.outputs[0].data<float>() - expected) < 1e-6F)) {
      state.SkipWithError("the result is wrong");
    }
  };
  benchmark::RegisterBenchmark(name, body)->Arg(threads)->MinTime(0.1);
}

}  // namespace

/// Takes Google Benchmark's flags, and then optionally a thread count.
int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  const long threads = argc > 1 ? std::strtol(argv[1], nullptr, 10) : 1;
  benchmark::RegisterBenchmark("plain", plain)->MinTime(0.1);
  benchmark::RegisterBenchmark("execute", execute)->Arg(threads)->MinTime(0.1);
  atb::load_plugin(ATB_EXAMPLE_PLUGINS "/libexample_c.so");
  atb::load_plugin(ATB_EXAMPLE_PLUGINS "/libmy_ops.so");
  add_tiny_call("add", threads, "Elementwise", {{"op", "add"}}, 2, 2);
  add_tiny_call("c_plugin", threads, "example.AddScaled", {}, 2, 2);
  add_tiny_call("tanh", threads, "Activation", {{"activation", "tanh"}}, 1, std::tanh(1.0F));
  add_tiny_call("cpp_plugin", threads, "my_ops.SoftCap", {{"cap", 1.0}}, 1, std::tanh(1.0F));
  benchmark::RunSpecifiedBenchmarks();
}
