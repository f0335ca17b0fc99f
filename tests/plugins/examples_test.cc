// The example plugins against double precision. ATB_EXAMPLE_PLUGINS names a folder of other builds.
#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "atb/atb.h"
#include "tests/plugins/libraries.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum DataType;

class ExamplePlugins : public testing::Test {
 protected:
  void SetUp() override {
    const char* const folder = std::getenv("ATB_EXAMPLE_PLUGINS");
    for (const std::string name : {"example_c", "example_cpp"}) {
      load_plugin(folder != nullptr ? std::string(folder) + "/lib" + name + ".so" : library(name));
    }
  }

  /// Alone and in a graph, on strided inputs too, without allocating or writing astray.
  static void expect_result(const std::shared_ptr<Operation>& operation,
                            const std::vector<Tensor>& inputs, const Doubles& expected,
                            double tolerance) {
    GraphParam param{.outputs = {"y"}};
    for (const InputInfo& input : operation->info().inputs) param.inputs.push_back(input.name);
    param.nodes = {{operation, param.inputs, {"y"}}};
    const auto graph = make_operation(param);
    for (const Operation* each : {operation.get(), static_cast<Operation*>(graph.get())}) {
      for (const int threads : {1, 3}) {
        for (const Striding striding : {Striding::kContiguous, Striding::kPaddedRows}) {
          const Tensor y =
              checked_run(*each, inputs, Context({.threads = threads}), {{striding}, striding})[0];
          EXPECT_TRUE(near(y, expected, tolerance, tolerance)) << each->info().type;
        }
      }
    }
    const CheckReport report = check_operation(operation, inputs);
    EXPECT_EQ(report.cases, 1U) << report.refusal;
    EXPECT_THAT(report.faults, testing::IsEmpty());
  }

  static constexpr std::int64_t kRows = 301;
  static constexpr std::int64_t kCols = 67;
  const Tensor x = random_tensor(kF32, {kRows, kCols}, 1);
  const Doubles xs = to_doubles(x);
};

TEST_F(ExamplePlugins, AddScaled) {
  const Tensor b = random_tensor(kF32, x.shape(), 2);
  Doubles expected = to_doubles(b);
  for (std::size_t i = 0; i < xs.size(); ++i) expected[i] = xs[i] + 0.25 * expected[i];
  const auto add = make_operation("example.AddScaled", {{"alpha", 0.25}});
  expect_result(add, {x, b}, expected, 1e-6);
  EXPECT_TRUE(throws_error([&] { add->run({x, rows_of(b, 0, 1)}, Context()); },
                           {"libexample_c.so", "the same shape"}));
}

TEST_F(ExamplePlugins, Snake) {
  for (const DataType type : {kF32, kF16, kBf16}) {
    const Tensor input = random_tensor(type, x.shape(), 3);
    Doubles expected = to_doubles(input);
    for (double& value : expected) value += std::pow(std::sin(0.7 * value), 2) / 0.7;
    expect_result(make_operation("example.Snake", {{"alpha", 0.7}}), {input}, expected,
                  type == kF32 ? 1e-6 : spacing(type, 1));
  }
}

TEST_F(ExamplePlugins, GatedLinear) {
  constexpr std::int64_t kOutputs = 19;
  const Tensor gate = random_tensor(kF32, {kOutputs, kCols}, 4, -0.2, 0.2);
  const Tensor up = random_tensor(kF32, {kOutputs, kCols}, 5, -0.2, 0.2);
  const Doubles gates = to_doubles(gate);
  const Doubles ups = to_doubles(up);
  Doubles expected;
  for (std::int64_t i = 0; i < kRows * kOutputs; ++i) {
    double g = 0;
    double u = 0;
    for (std::int64_t k = 0; k < kCols; ++k) {
      g += xs[i / kOutputs * kCols + k] * gates[i % kOutputs * kCols + k];
      u += xs[i / kOutputs * kCols + k] * ups[i % kOutputs * kCols + k];
    }
    expected.push_back(g / (1 + std::exp(-g)) * u);
  }
  const auto gated = make_operation("example.GatedLinear");
  expect_result(gated, {x, gate, up}, expected, 1e-5);

  // With constant weights its two products merge, and are packed.
  const auto graph = make_operation(GraphParam{.inputs = {"x"},
                                               .outputs = {"y"},
                                               .constants = {{"gate", gate}, {"up", up}},
                                               .nodes = {{gated, {"x", "gate", "up"}, {"y"}}}});
  EXPECT_TRUE(near(graph->run({x}, Context())[0], expected, 1e-5, 1e-5));
  const Plan plan = graph->setup({.inputs = {x}}, Context());
  EXPECT_THAT(plan.kernels(), testing::ElementsAre(testing::StartsWith("gemm"),
                                                   testing::StartsWith("elementwise")));
  EXPECT_THAT(plan.explain(), testing::Not(testing::HasSubstr("packs")));
}

TEST_F(ExamplePlugins, Median) {
  Doubles expected;
  for (auto row = xs.begin(); row != xs.end(); row += kCols) {
    Doubles sorted(row, row + kCols);
    std::ranges::sort(sorted);
    expected.push_back(sorted[kCols / 2]);
  }
  const auto median = make_operation("example.Median");
  expect_result(median, {x}, expected, 0);
  EXPECT_TRUE(throws_error([&] { median->run({Tensor::zeros(kF32, {})}, Context()); },
                           {"libexample_cpp.so", "needs a last axis"},
                           ErrorCode::kInvalidArgument));
}

TEST_F(ExamplePlugins, Entropy) {
  Doubles expected;
  for (auto row = xs.begin(); row != xs.end(); row += kCols) {
    double total = 0;
    double weighted = 0;
    for (const double logit : std::span(row, kCols)) {
      total += std::exp(logit);
      weighted += logit * std::exp(logit);
    }
    expected.push_back(std::log(total) - weighted / total);
  }
  const auto entropy = make_operation("example.Entropy");
  expect_result(entropy, {x}, expected, 1e-5);
  EXPECT_TRUE(contains(entropy->setup({.inputs = {x}}, Context()).explain(),
                       {"plugin_example.Entropy", "calls Softmax"}));
}

TEST_F(ExamplePlugins, AnActivationAfterLinearRunsInsideTheGemm) {
  GraphParam param{.inputs = {"x"},
                   .outputs = {"snake"},
                   .constants = {{"w", random_tensor(kF32, {45, kCols}, 6)}},
                   .nodes = {{LinearParam{}, {"x", "w"}, {"up"}},
                             {make_operation("example.Snake"), {"up"}, {"snake"}}}};
  const auto fused = make_operation(param);
  const Plan plan = fused->setup({.inputs = {x}}, Context());
  EXPECT_THAT(plan.kernels(), testing::ElementsAre(testing::StartsWith("gemm")));
  EXPECT_TRUE(contains(plan.explain(), {"up + snake"}));
  param.optimize = false;
  EXPECT_TRUE(same_bits(fused->run({x}, Context()), make_operation(param)->run({x}, Context())));
}

}  // namespace
}  // namespace atb::test
