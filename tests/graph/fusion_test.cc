#include <algorithm>

#include "tests/graph/graphs.h"

namespace atb::test {
namespace {

TEST(Fusion, ADiamondIsOnePassOverMemory) {
  const Outcome got = run_both({.inputs = {"x", "row"},
                                .outputs = {"y"},
                                .nodes = {{kAdd, {"x", "row"}, {"s"}},
                                          {kRelu, {"s"}, {"left"}},
                                          {kNeg, {"s"}, {"right"}},
                                          {kMul, {"left", "right"}, {"y"}}}},
                               {floats({2, 2}, {1, -5, 2, 0}), floats({2}, {1, 2})});
  EXPECT_TRUE(near(got.outputs[0], {-4, 0, -9, -4}));
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_TRUE(got.explains({"s + left + right + y"}));
}

TEST(Fusion, KeepsATensorThatIsAlsoAnOutput) {
  for (const std::int64_t size : {2, 67}) {
    const Outcome got = run_both({.inputs = {"x"},
                                  .outputs = {"s", "y"},
                                  .nodes = {{ActivationParam{Activation::kSigmoid}, {"x"}, {"s"}},
                                            {kMul, {"x", "s"}, {"y"}}}},
                                 {floats({size}, {0, 2})});
    EXPECT_TRUE(near(got.outputs[0], to_doubles(floats({size}, {0.5, 0.880797})), 1e-6));
    EXPECT_TRUE(near(got.outputs[1], to_doubles(floats({size}, {0, 1.761594})), 1e-6));
    EXPECT_TRUE(got.explains({"not fused: 'y' into 's': 's' is also a graph output"}));
  }
}

TEST(Fusion, KeepsATensorThatAnotherNodeReads) {
  const Outcome got = run_both(
      {.inputs = {"x"},
       .outputs = {"y", "sum"},
       .nodes = {{kNeg, {"x"}, {"n"}}, {kRelu, {"n"}, {"y"}}, {ReduceParam{}, {"n"}, {"sum"}}}},
      {floats({2}, {-3, 1})});
  EXPECT_TRUE(same_bits(got.outputs, {floats({2}, {3, 0}), floats({}, {2})}));
  EXPECT_TRUE(got.explains({"not fused: 'y' into 'n': 'n' is also read by 'sum'"}));
}

TEST(Fusion, SaysWhenAViewLiesInTheWay) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"y"},
                                .nodes = {{kNeg, {"x"}, {"n"}},
                                          {ReshapeParam{.shape = {2, 1}}, {"n"}, {"column"}},
                                          {kRelu, {"column"}, {"y"}}}},
                               {floats({2}, {-3, 1})});
  EXPECT_TRUE(got.explains({"not fused: 'y' into 'n': the view 'column' lies between them"}));
}

TEST(Fusion, RoundsSixteenBitValuesBetweenOperators) {
  // 2048 + 1 is 2048 in f16, but not in the f32 that carries it.
  const auto half = [](double value) { return from_doubles(DataType::kF16, {67}, {value}); };
  const Outcome got =
      run_both({.inputs = {"x", "one"},
                .outputs = {"y"},
                .nodes = {{kAdd, {"x", "one"}, {"s"}}, {kAdd, {"s", "one"}, {"y"}}}},
               {half(2048), half(1)});
  EXPECT_TRUE(same_bits(got.outputs[0], half(2048)));
  EXPECT_EQ(got.steps(), 1U);
}

TEST(Fusion, CrossesTypesAndAbsentInputs) {
  const ElementwiseParam clip{ElementwiseOp::kClip};
  const Outcome got =
      run_both({.inputs = {"x", "high"},
                .outputs = {"y"},
                .nodes = {{clip, {"x", "", "high"}, {"capped"}},
                          {clip, {"capped"}, {"same"}},
                          {ElementwiseParam{ElementwiseOp::kLess}, {"same", "x"}, {"was_capped"}},
                          {CastParam{DataType::kI64}, {"was_capped"}, {"y"}}}},
               {floats({3}, {1, 5, 9}), floats({}, {5})});
  EXPECT_TRUE(same_bits(got.outputs[0], indices({0, 0, 1})));
  EXPECT_EQ(got.steps(), 1U);
}

TEST(Fusion, StopsAtTheLimitsOfAnExpression) {
  for (const bool distinct_operands : {false, true}) {
    for (int length = 1; length < 140; length += length < 20 ? 1 : 3) {
      GraphParam param{.inputs = {"x"},
                       .outputs = {std::to_string(length)},
                       .constants = {{"w", floats({1, 1}, {2})}},
                       .nodes = {{LinearParam{Activation::kRelu}, {"x", "w", "x", "x"}, {"0"}}}};
      for (int i = 0; i < length; ++i) {
        const std::string one = "one" + std::to_string(distinct_operands ? i : 0);
        param.constants[one] = floats({}, {1});
        param.nodes.push_back({kAdd, {std::to_string(i), one}, {std::to_string(i + 1)}});
      }
      const Outcome got = run_both(param, {floats({1}, {1})});
      EXPECT_TRUE(near(got.outputs[0], {4.0 + length}));
      EXPECT_LE(got.steps(), 2U + static_cast<std::size_t>(length) / 12);
      EXPECT_EQ(got.steps() > 1, static_cast<bool>(got.explains({"cannot hold"}))) << length;
    }
  }
}

TEST(Fusion, BiasActivationAndResidualRunInTheGemm) {
  const Tensor x = noise({7, 9});
  const Tensor w = noise({9, 9});
  const Tensor b = noise({9});
  const Outcome got = run_both({.inputs = {"x", "w", "b"},
                                .outputs = {"y"},
                                .nodes = {{MatmulParam{.transpose_b = true}, {"x", "w"}, {"up"}},
                                          {kAdd, {"up", "b"}, {"biased"}},
                                          {kRelu, {"biased"}, {"active"}},
                                          {kAdd, {"x", "active"}, {"y"}}}},
                               {x, w, b});
  Doubles expected = linear_reference(x, w, b);
  const Doubles skip = to_doubles(x);
  for (std::size_t i = 0; i < skip.size(); ++i) expected[i] = std::max(expected[i], 0.0) + skip[i];
  EXPECT_TRUE(near(got.outputs[0], expected, 1e-5));
  EXPECT_TRUE(got.explains({"up + biased + active + y"}));
  EXPECT_EQ(got.gemms(), 1U);
  EXPECT_EQ(got.steps(), run_guarded(*make_operation(kLinear), {x, w}).steps());
}

TEST(Fusion, AResidualAndAnActivationRunInTheConvolution) {
  // The last has a weight for each plane, and leaves them to one pass of their own.
  for (const auto& [groups, steps] : {std::pair(1, 1U), {2, 1U}, {6, 2U}}) {
    for (const Dims& other : std::vector<Dims>{{2, 6, 9, 11}, {6, 1, 1}, {}}) {
      const Outcome got = run_both(
          {.inputs = {"x", "other"},
           .outputs = {"y"},
           .constants = {{"w", noise({6, 6 / groups, 3, 3})}, {"b", noise({6})}},
           .nodes = {{ConvParam{.pads = {1, 1, 1, 1}, .groups = groups}, {"x", "w", "b"}, {"c"}},
                     {kAdd, {"c", "other"}, {"s"}},
                     {kRelu, {"s"}, {"y"}}}},
          {noise({2, 6, 9, 11}), noise(other)});
      EXPECT_EQ(got.steps(), steps) << got.plan.explain();
    }
  }
}

TEST(Fusion, AConvolutionOfHalvesTakesAnOperandThatVariesAlongOneAxis) {
  const auto halves = [](const Dims& shape) { return random_tensor(DataType::kF16, shape, 1); };
  for (const std::int64_t groups : {1, 4}) {
    const Outcome got = run_both(
        {.inputs = {"x", "w", "row"},
         .outputs = {"y"},
         .nodes = {{ConvParam{.groups = groups}, {"x", "w"}, {"c"}}, {kMul, {"c", "row"}, {"y"}}}},
        {halves({1, 4, 5, 9}), halves({4, 4 / groups, 3, 3}), halves({7})});
    EXPECT_EQ(got.outputs[0].shape(), (Dims{1, 4, 3, 7}));
  }
}

TEST(Fusion, TheScalingOfAnExactProductRunsInTheGemm) {
  using enum DataType;
  for (const Tensor& weight_zero : {Tensor(), random_tensor(kI8, {83}, 1)}) {
    GraphParam graph{.inputs = {"x", "zero", "scale", "residual"},
                     .outputs = {"y"},
                     .constants = {{"w", random_bits(kI8, {83, 67}, 2)}, {"bias", noise({83})}},
                     .nodes = {{QuantizedLinearParam{},
                                {"x", "w", "", "zero", weight_zero.defined() ? "w_zero" : ""},
                                {"sums"}},
                               {CastParam{kF32}, {"sums"}, {"reals"}},
                               {kMul, {"reals", "scale"}, {"scaled"}},
                               {kAdd, {"scaled", "bias"}, {"biased"}},
                               {ActivationParam{Activation::kGelu}, {"biased"}, {"activated"}},
                               {kAdd, {"activated", "residual"}, {"y"}}}};
    if (weight_zero.defined()) graph.constants.emplace("w_zero", weight_zero);
    const Outcome got = run_both(graph, {random_bits(kU8, {2, 9, 67}, 3), random_bits(kU8, {}, 4),
                                         floats({}, {1e-4}), noise({2, 9, 83})});
    // The other brings the rows of x into the kernel's form.
    EXPECT_EQ(got.steps(), 2U) << got.plan.explain();
    EXPECT_EQ(got.gemms(), 1U);
  }
}

TEST(Fusion, WhatFollowsARequantisedProductTakesOnePass) {
  using enum DataType;
  const Outcome got =
      run_both({.inputs = {"x"},
                .outputs = {"y"},
                .constants = {{"w", from_integers(kI8, {2, 2}, {1, 2, 100, 100})},
                              {"scale", floats({}, {0.5})}},
                .nodes = {{QuantizedLinearParam{}, {"x", "w", "", "", "", "scale"}, {"bytes"}},
                          {CastParam{kF32}, {"bytes"}, {"reals"}},
                          {kNeg, {"reals"}, {"y"}}}},
               {from_integers(kI8, {1, 2}, {4, 3})});
  EXPECT_TRUE(same_bits(got.outputs[0], floats({1, 2}, {-5, -127})));
  EXPECT_TRUE(got.explains({"a step of its own"}));
}

TEST(Fusion, AStageHasOneGemm) {
  const Outcome got = run_both({.inputs = {"a", "b"},
                                .outputs = {"y"},
                                .constants = {{"w", floats({1, 2}, {1, 10})}},
                                .nodes = {{kLinear, {"a", "w"}, {"first"}},
                                          {kLinear, {"b", "w"}, {"second"}},
                                          {kMul, {"first", "second"}, {"y"}}}},
                               {floats({2}, {1, 2}), floats({2}, {2, 0})});
  EXPECT_TRUE(near(got.outputs[0], {42}));
  EXPECT_EQ(got.steps(), 2U);
  EXPECT_TRUE(got.explains({"not fused: 'y' into 'first': it is already fused into 'second'"}));
}

TEST(Fusion, AGemmWhoseResultIsBroadcastRunsAlone) {
  const GraphParam param{.inputs = {"x", "z"},
                         .outputs = {"y"},
                         .constants = {{"w", floats({1, 2}, {1, 10})}},
                         .nodes = {{kLinear, {"x", "w"}, {"h"}}, {kAdd, {"h", "z"}, {"y"}}}};
  const Tensor x = floats({1, 2}, {1, 2});
  EXPECT_EQ(run_both(param, {x, noise({1})}).steps(), 1U);
  const Outcome got = run_both(param, {x, floats({3}, {1, 2, 3})});
  EXPECT_TRUE(near(got.outputs[0], {22, 23, 24}));
  EXPECT_TRUE(got.explains({"h: not fused", "[1, 1] is broadcast to [1, 3]"}));
}

TEST(Fusion, ASmallValueIsNotRecomputedForEachElementOfALargeOne) {
  const GraphParam param{.inputs = {"x", "row"},
                         .outputs = {"y"},
                         .nodes = {{kNeg, {"x"}, {"minus"}},
                                   {kRelu, {"row"}, {"small"}},
                                   {kMul, {"minus", "small"}, {"y"}}}};
  const Tensor row = floats({2}, {-1, 3});
  EXPECT_EQ(run_both(param, {floats({8, 2}, {2}), row}).steps(), 1U);
  const Outcome got = run_both(param, {floats({4096, 2}, {2}), row});
  EXPECT_TRUE(near(got.outputs[0], to_doubles(floats({4096, 2}, {0, -6}))));
  EXPECT_EQ(got.steps(), 2U);
  EXPECT_TRUE(got.explains({"small: not fused", "[2] is broadcast to [4096, 2]"}));
}

TEST(Fusion, SmallValuesRunAheadOnlyWhileTheRestFitsOneExpression) {
  for (const Dims& x : {Dims{4096, 1}, Dims{1}}) {
    GraphParam param{.inputs = {"x", "z", "small0"},
                     .outputs = {"20"},
                     .constants = {{"w", floats({1, 1}, {2})}},
                     .nodes = {{kLinear, {"x", "w"}, {"h"}}, {kAdd, {"h", "z"}, {"0"}}}};
    for (int i = 0; i < 20; ++i) {
      const std::string small = "small" + std::to_string(i + 1);
      param.nodes.push_back({kRelu, {"small" + std::to_string(i)}, {small}});
      param.nodes.push_back({kAdd, {std::to_string(i), small}, {std::to_string(i + 1)}});
    }
    const Outcome got = run_both(param, {floats(x, {1}), floats({4096, 1}, {3}), floats({}, {5})});
    EXPECT_TRUE(near(got.outputs[0], Doubles(4096, 105)));
  }
}

}  // namespace
}  // namespace atb::test
