// What `setup` works out by itself.
#include "tests/graph/graphs.h"

namespace atb::test {
namespace {

Tensor sizes(const Integers& values) { return Tensor::from(values); }

TEST(ShapeArithmetic, TakesNoStep) {
  const GraphParam param{
      .inputs = {"x"},
      .outputs = {"y"},
      .constants = {{"factors", sizes({2, -1})}},
      .nodes = {{ShapeParam{.end = 1}, {"x"}, {"rows"}},
                {kMul, {"rows", "factors"}, {"both"}},
                {ElementwiseParam{ElementwiseOp::kMax}, {"both", "factors"}, {"shape"}},
                {ReshapeParam{}, {"x", "shape"}, {"halves"}},
                {kNeg, {"halves"}, {"y"}}}};
  for (const std::int64_t rows : {1, 5}) {
    const Outcome outcome = run_both(param, {noise({rows, 6})});
    EXPECT_EQ(outcome.outputs[0].shape(), (Dims{2 * rows, 3}));
    EXPECT_EQ(outcome.steps(), 1);
    EXPECT_TRUE(outcome.explains({"worked out in setup: 'rows', 'both', 'shape'"}));
  }
}

TEST(ShapeArithmetic, FeedsStepsAndOutputs) {
  const Outcome outcome = run_both({.inputs = {"x"},
                                    .outputs = {"y", "shape"},
                                    .nodes = {{ShapeParam{}, {"x"}, {"shape"}},
                                              {CastParam{}, {"shape"}, {"count"}},
                                              {kMul, {"x", "count"}, {"y"}}}},
                                   {floats({3}, {1, 2, 3})});
  EXPECT_TRUE(near(outcome.outputs[0], {3, 6, 9}));
  EXPECT_TRUE(same_bits(outcome.outputs[1], sizes({3})));
}

TEST(ShapeArithmetic, NeitherStopsFusionNorRunsWhatItMeasures) {
  const Outcome outcome = run_both({.inputs = {"x"},
                                    .outputs = {"y"},
                                    .constants = {{"w", noise({4, 6})}},
                                    .nodes = {{kLinear, {"x", "w"}, {"product"}},
                                              {SoftmaxParam{}, {"product"}, {"unread"}},
                                              {ShapeParam{}, {"unread"}, {"shape"}},
                                              {kRelu, {"product"}, {"active"}},
                                              {ReshapeParam{}, {"active", "shape"}, {"y"}}}},
                                   {noise({3, 6})});
  EXPECT_EQ(outcome.steps(), 1);
}

TEST(ShapeArithmetic, MakesTheInputsThatItReadsDecideShapes) {
  const auto graph = make_operation(GraphParam{
      .inputs = {"x", "half"},
      .outputs = {"y"},
      .nodes = {{kAdd, {"half", "half"}, {"shape"}}, {ReshapeParam{}, {"x", "shape"}, {"y"}}}});
  EXPECT_FALSE(graph->info().inputs[0].decides_shape);
  EXPECT_TRUE(graph->info().inputs[1].decides_shape);

  TensorPack pack{{noise({24}), sizes({2, 3})}, {noise({4, 6})}};
  const Plan plan = graph->setup(pack, context());
  pack.inputs[1] = sizes({3, 2});
  EXPECT_TRUE(
      throws_error([&] { graph->execute(plan, pack, {}, context()); }, {"'half' decides shapes"}));
  pack.inputs[1] = Tensor(DataType::kI64, {2}, nullptr);
  EXPECT_TRUE(throws_error([&] { graph->setup(pack, context()); }, {"'half'", "needs its data"}));
}

TEST(ShapeArithmetic, RefusesToComputeMuch) {
  const auto graph = make_operation(
      GraphParam{.inputs = {"x", "count"},
                 .outputs = {"y"},
                 .nodes = {{ExpandParam{}, {"count", "count"}, {"many"}},
                           {ReduceParam{ReduceOp::kMax, {}, true}, {"many"}, {"shape"}},
                           {ExpandParam{}, {"x", "shape"}, {"y"}}}});
  EXPECT_TRUE(throws_error([&] { graph->infer_shapes({noise({1}), sizes({1 << 30})}); },
                           {"node 'many'", "at most 1048576"}, ErrorCode::kLimitExceeded));
}

TEST(Expect, DeclaresAnInputEvenFromANestedGraph) {
  const GraphParam inner{
      .inputs = {"x"},
      .outputs = {"y"},
      .nodes = {{ExpectParam{.shape = "[batch, 3]"}, {"x"}, {}}, {kNeg, {"x"}, {"y"}}}};
  const auto graph = make_operation(
      GraphParam{.inputs = {"a"}, .outputs = {"b"}, .nodes = {{inner, {"a"}, {"b"}}}});
  const InputInfo& input = graph->info().inputs[0];
  EXPECT_EQ(input.data_types, std::vector{DataType::kF32});
  EXPECT_EQ(input.shape, (std::vector<AxisSize>{"batch", 3}));
  EXPECT_EQ(run_guarded(*graph, {noise({2, 3})}).steps(), 1);
  EXPECT_TRUE(
      throws_error([&] { graph->run({noise({2, 4})}, context()); }, {"'a' [2, 4]", "[batch, 3]"}));
}

}  // namespace
}  // namespace atb::test
