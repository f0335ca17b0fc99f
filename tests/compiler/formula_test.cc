// Formulas as they run by default, alone and in graphs.
#include <cmath>

#include "atb/graph.h"
#include "atb/infer_op_params.h"
#include "tests/compiler/running.h"
#include "tests/support/checked_run.h"

namespace atb::test {
namespace {

using dsl::Value;
using enum DataType;

const Value kX = dsl::input("x");
const Value kW = dsl::input("w");

std::shared_ptr<dsl::Formula> softmax() {
  const Value e = exp(kX - max(kX, {-1}, true));
  return dsl::define("softmax", {kX}, {e / sum(e, {-1}, true)});
}

Tensor run(const Operation& operation, const std::vector<Tensor>& inputs,
           const Context& context = usual_context()) {
  return checked_run(operation, inputs, context)[0];
}

Doubles plain_softmax(const Tensor& x) {
  Doubles y = to_doubles(x);
  for (auto row = y.begin(); row != y.end(); row += x.shape().back()) {
    const std::span<double> all(row, x.shape().back());
    double total = 0;
    for (double& each : all) total += each = std::exp(each);
    for (double& each : all) each /= total;
  }
  return y;
}

TEST(Formula, TakesAnyShapeAndFloatType) {
  for (const Dims& shape : {Dims{7}, Dims{3, 1}, Dims{2, 3, 70}, Dims{5, 5000}, Dims{1, 300000}}) {
    for (const DataType type : {kF32, kF16, kBf16}) {
      const Tensor x = random_tensor(type, shape, 1);
      const Tensor y = run(*softmax(), {x});
      EXPECT_EQ(y.dtype(), type);
      EXPECT_TRUE(near(y, plain_softmax(x), type == kF16 ? 6e-8 : 0,
                       type == kF32 ? 2e-6 : spacing(type, 1)));
    }
  }
}

TEST(Formula, GivesARowTheSameBitsInAnyBatchOnAnyThreads) {
  const auto norm =
      dsl::define("norm", {kX}, {(kX - mean(kX, {-1}, true)) / sqrt(mean(kX * kX, {-1}, true))});
  for (const auto& formula : {softmax(), norm}) {
    const auto kernel = formula->kernel({"f32[..., n]"});
    const std::vector<std::shared_ptr<Operation>> ways{formula, kernel,
                                                       kernel->compile(usual_context())};
    for (const std::int64_t length : {5, 100, 4500}) {
      const Tensor x = random_tensor(kF32, {37, length}, 2);
      for (const auto& way : ways) {
        const Tensor all = run(*way, {x}, Context({.threads = 3}));
        EXPECT_TRUE(same_bits(run(*way, {rows_of(x, 20, 21)}, Context({.threads = 1})),
                              rows_of(all, 20, 21)));
      }
    }
  }
}

TEST(Formula, ReducesNothingToItsIdentity) {
  const auto formula =
      dsl::define("f", {kX}, {sum(kX, {-1}), max(kX, {-1}), mean(kX, {-1}), min(kX, {0})});
  const std::vector inputs{Tensor::empty(kF32, {2, 0})};
  const std::vector expected{floats({2}, {0}), floats({2}, {-INFINITY}), floats({2}, {NAN}),
                             Tensor::empty(kF32, {0})};
  EXPECT_TRUE(same_bits(checked_run(*formula, inputs, usual_context()), expected));
  EXPECT_TRUE(always_gives(*formula->kernel({"f32[m, n]"}), inputs, expected));
  EXPECT_TRUE(same_bits(run(*dsl::define("f", {kX}, {sum(kX, {-1})}), inputs), expected[0]));
}

TEST(Formula, ParamsAreSetForEachInstanceAndTakeTheTensorsType) {
  const Value gain = dsl::param("gain", 2);
  const auto formula = dsl::define("scale", {kX, gain}, {kX * (gain + 1)});
  const Tensor x = from_doubles(kF16, {2}, {1, -2});
  EXPECT_TRUE(same_bits(run(*formula, {x}), from_doubles(kF16, {2}, {3, -6})));
  const auto other = formula->with_params({{"gain", 0.5}});
  const Tensor expected = from_doubles(kF16, {2}, {1.5, -3});
  EXPECT_TRUE(same_bits(run(*other, {x}), expected));
  EXPECT_TRUE(always_gives(*other->kernel({"f16[n]"}), {x}, {expected}));
  EXPECT_TRUE(
      always_gives(*formula->kernel({"f16[n]"})->with_params({{"gain", 0.5}}), {x}, {expected}));
  EXPECT_TRUE(
      throws_error([&] { formula->with_params({{"gian", 1.0}}); }, {"scale", "'gian'", "gain"}));
}

TEST(Formula, AnOutputMayBeAnInputANumberOrARepeat) {
  const Value product = matmul(kX, kW);
  const auto formula = dsl::define("f", {kX, kW}, {kX, 2.5, product, product});
  const std::vector inputs{floats({1, 2}, {1, 2}), floats({2, 1}, {3, 4})};
  const std::vector expected{inputs[0], floats({}, {2.5}), floats({1, 1}, {11}),
                             floats({1, 1}, {11})};
  EXPECT_TRUE(same_bits(checked_run(*formula, inputs, usual_context()), expected));
  EXPECT_TRUE(always_gives(*formula->kernel({"f32[m, k]", "f32[k, n]"}), inputs, expected));
}

TEST(Formula, ALongOneIsCutIntoSteps) {
  Value y = kX;
  for (int i = 0; i < 300; ++i) y = maximum(y + 1, kX) - kW;
  const auto formula = dsl::define("long", {kX, kW}, {y});
  const std::vector inputs{floats({3}, {1, 2, 3}), floats({}, {0.5})};
  EXPECT_TRUE(same_bits(run(*formula, inputs), floats({3}, {151, 152, 153})));
  EXPECT_TRUE(
      always_gives(*formula->kernel({"f32[n]", "f32[]"}), inputs, {floats({3}, {151, 152, 153})}));
  EXPECT_TRUE(throws_error(
      [&] {
        while (true) y = y + 1;
      },
      {"1024"}, ErrorCode::kLimitExceeded));
}

/// The kernels of a graph of x, which gives the same bits when it is not optimised.
std::vector<std::string> fused_kernels(const std::vector<Node>& nodes) {
  GraphParam param{.inputs = {"x"}, .outputs = {"y"}, .nodes = nodes};
  param.constants["w"] = random_tensor(kF32, {40, 40}, 3);
  param.constants["bias"] = random_tensor(kF32, {40}, 4);
  const GraphOperation fused(param);
  param.optimize = false;
  const Tensor x = random_tensor(kF32, {9, 40}, 5);
  EXPECT_TRUE(same_bits(run(fused, {x}), run(GraphOperation(param), {x})));
  return fused.setup({.inputs = {x}}, usual_context()).kernels();
}

TEST(Formula, FusesWithItsNeighbours) {
  const auto swish = dsl::define("swish", {kX}, {kX * sigmoid(1.5 * kX)});
  const ElementwiseParam add{ElementwiseOp::kAdd};
  const auto after_linear =
      fused_kernels({{LinearParam{}, {"x", "w"}, {"h"}}, {swish, {"h"}, {"y"}}});
  ASSERT_EQ(after_linear.size(), 1U);
  EXPECT_TRUE(after_linear[0].starts_with("gemm"));
  EXPECT_EQ(
      fused_kernels({{softmax(), {"x"}, {"h"}}, {add, {"h", "bias"}, {"s"}}, {swish, {"s"}, {"y"}}})
          .size(),
      1U);
  EXPECT_EQ(fused_kernels({{softmax(), {"x"}, {"h"}},
                           {ElementwiseParam{ElementwiseOp::kClip}, {"h", "", "bias"}, {"y"}}})
                .size(),
            1U);
  const auto layer = dsl::define("layer", {kX, kW}, {tanh(matmul(kX, kW))});
  EXPECT_EQ(fused_kernels({{layer, {"x", "w"}, {"h"}}, {add, {"h", "bias"}, {"y"}}}), after_linear);
}

TEST(Formula, ErrorsNameTheCause) {
  const auto fails = [](const Value& y, const std::vector<Tensor>& inputs, const Parts& parts) {
    return throws_error([&] { dsl::define("f", {kX, kW}, {y})->run(inputs, usual_context()); },
                        parts);
  };
  const Tensor a = floats({2, 3}, {1});
  const Tensor integers = from_integers(kI32, {2, 3}, {1});
  EXPECT_TRUE(fails(sum(kX + kW), {a, floats({2}, {1})}, {"f: ", "add", "[2, 3]", "[2]"}));
  EXPECT_TRUE(fails(matmul(kX, kW), {a, a}, {"matmul", "K differs"}));
  EXPECT_TRUE(fails(sum(kX, {2}), {a, a}, {"sum", "axis 2"}));
  EXPECT_TRUE(fails(sum(kX, {1, -1}), {a, a}, {"axis 1 twice"}));
  EXPECT_TRUE(fails(kX + kW, {a, integers}, {"add", "f32, i32"}));
  EXPECT_TRUE(fails(kW * 0.5, {a, integers}, {"0.5", "i32"}));
  EXPECT_TRUE(fails(kX + dsl::input("z"), {a, a}, {"'z'", "not among its arguments"}));
  EXPECT_TRUE(
      throws_error([] { dsl::define("f", {kX, dsl::input("x")}, {kX}); }, {"'x' names two"}));
  EXPECT_TRUE(throws_error([] { dsl::define("f", {kX + 1}, {kX}); }, {"argument 0"}));
  EXPECT_TRUE(
      throws_error([] { dsl::call("expo", {kX}); }, {"'expo'", "exp,"}, ErrorCode::kNotFound));
  EXPECT_TRUE(throws_error([] { cast(kX, kF64); }, {"f64"}));
  EXPECT_TRUE(throws_error([] { softmax()->kernel({"float[n]"}); }, {"'x'", "'float'", "f32"}));
  EXPECT_TRUE(throws_error([] { softmax()->kernel({}); }, {"1 inputs", "0 signatures"}));
  EXPECT_TRUE(throws_error([&] { softmax()->kernel({"f32[m, 4]"})->run({a}, usual_context()); },
                           {"[2, 3]", "[m, 4]"}));
}

}  // namespace
}  // namespace atb::test
