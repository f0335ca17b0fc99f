#include "atb/train_op_params.h"
#include "tests/graph/graphs.h"

namespace atb::test {
namespace {

testing::AssertionResult refused(GraphParam param, const Parts& parts,
                                 ErrorCode code = ErrorCode::kInvalidArgument) {
  const auto result = throws_error([&] { make_operation(param); }, parts, code);
  if (!result) return result;
  param.optimize = false;
  return throws_error([&] { make_operation(param); }, parts, code);
}

testing::AssertionResult refused_at_setup(GraphParam param, const Tensors& inputs,
                                          const Parts& parts) {
  for (const bool optimize : {true, false}) {
    param.optimize = optimize;
    const GraphOperation graph(param);
    auto result = throws_error([&] { graph.setup({inputs}, context()); }, parts);
    if (result) result = contains(graph.validate({inputs}).message(), parts);
    if (!result) return result;
  }
  return testing::AssertionSuccess();
}

TEST(GraphErrors, ACycleListsItsNodesAndNoOthers) {
  const GraphParam param{.inputs = {"x"},
                         .outputs = {"after"},
                         .nodes = {{kNeg, {"c"}, {"after"}},
                                   {kNeg, {"x"}, {"before"}},
                                   {kAdd, {"before", "c"}, {"a"}},
                                   {kNeg, {"a"}, {"b"}},
                                   {kNeg, {"b"}, {"c"}}}};
  EXPECT_TRUE(refused(param, {"node 'c' (Elementwise)", "cycle", "first: 'c', 'b', 'a'"}));
}

TEST(GraphErrors, ANodeThatReadsItsOwnOutputIsACycle) {
  EXPECT_TRUE(refused({.outputs = {"y"}, .nodes = {{kNeg, {"y"}, {"y"}}}}, {"node 'y'", "cycle"}));
}

TEST(GraphErrors, AnUnknownNameIsRefused) {
  EXPECT_TRUE(refused({.inputs = {"x"}, .nodes = {{kAdd, {"x", "typo"}, {"y"}, "sum"}}},
                      {"node 'sum' (Elementwise)", "'typo' is unknown"}));
  EXPECT_TRUE(refused({.inputs = {"x"}, .outputs = {"y"}}, {"graph output 'y' is unknown"}));
}

TEST(GraphErrors, ANameHasOneWriter) {
  EXPECT_TRUE(
      refused({.inputs = {"x"}, .nodes = {{kNeg, {"x"}, {"y"}, "a"}, {kRelu, {"x"}, {"y"}, "b"}}},
              {"node 'b' (Activation)", "'y' is already written by node 'a' (Elementwise)"}));
  EXPECT_TRUE(refused({.inputs = {"x", "y"}, .nodes = {{kNeg, {"x"}, {"y"}}}},
                      {"node 'y'", "already a graph input"}));
  EXPECT_TRUE(refused({.constants = {{"c", noise({1})}}, .nodes = {{kNeg, {"c"}, {"c"}}}},
                      {"node 'c'", "already a constant"}));
  EXPECT_TRUE(refused({.inputs = {"x"}, .nodes = {{SplitParam{.parts = 2}, {"x"}, {"y", "y"}}}},
                      {"node 'y' (Split)", "already written"}));
  EXPECT_TRUE(refused({.inputs = {"x", "x"}}, {"'x' is listed twice"}));
  EXPECT_TRUE(refused({.inputs = {"x"}, .constants = {{"x", noise({1})}}},
                      {"constant 'x' is already a graph input"}));
}

TEST(GraphErrors, EveryTensorNeedsAName) {
  EXPECT_TRUE(refused({.inputs = {"x", ""}}, {"graph input 1 needs a name"}));
  EXPECT_TRUE(refused({.constants = {{"", noise({1})}}}, {"constant needs a name"}));
  EXPECT_TRUE(refused({.outputs = {""}}, {"graph output ''"}));
  EXPECT_TRUE(refused({.inputs = {"x"}, .nodes = {{kNeg, {"x"}, {""}}}},
                      {"node '#0'", "output 0 needs a name"}));
}

TEST(GraphErrors, TheWrongNumberOfInputsOrOutputsIsRefused) {
  const auto with = [](const Node& node) { return GraphParam{.inputs = {"x"}, .nodes = {node}}; };
  EXPECT_TRUE(refused(with({kAdd, {"x"}, {"y"}}), {"node 'y'", "takes 2 inputs", "got 1"}));
  EXPECT_TRUE(refused(with({kNeg, {"x", "x"}, {"y"}}), {"node 'y'", "takes 1 input", "got 2"}));
  EXPECT_TRUE(refused(with({kNeg, {"x"}, {"y", "z"}}), {"node 'y'", "2 outputs", "has 1"}));
  EXPECT_TRUE(refused(with({GraphParam{}, {"x"}, {}, "empty"}), {"node 'empty' (Graph)", "got 1"}));
}

TEST(GraphErrors, ARequiredInputCannotBeAbsent) {
  const auto with = [](const Node& node) { return GraphParam{.inputs = {"x"}, .nodes = {node}}; };
  EXPECT_TRUE(refused(with({kLinear, {"x", ""}, {"y"}}), {"node 'y' (Linear)", "'weight'"}));
  EXPECT_TRUE(refused(with({kAdd, {"x", ""}, {"y"}}), {"node 'y'", "input 1", "required"}));
  EXPECT_TRUE(refused(with({ConcatParam{}, {"x", "x", ""}, {"y"}}), {"input 2", "required"}));
}

TEST(GraphErrors, ANodeNeedsAnOperation) {
  EXPECT_TRUE(refused({.nodes = {{.outputs = {"y"}}}}, {"node 'y'", "no operation"}));
  EXPECT_TRUE(refused({.nodes = {{std::shared_ptr<Operation>(), {}, {"y"}}}}, {"no operation"}));
}

TEST(GraphErrors, AConstantNeedsDataOnTheCpu) {
  float value = 0;
  EXPECT_TRUE(refused({.constants = {{"c", Tensor()}}}, {"constant 'c'", "absent"}));
  EXPECT_TRUE(refused({.constants = {{"c", Tensor(DataType::kF32, {2}, nullptr)}}}, {"no data"}));
  const Tensor far(DataType::kF32, {}, &value, {.device = {DeviceType::kCuda}});
  EXPECT_TRUE(refused({.constants = {{"c", far}}}, {"'c'", "CPU"}, ErrorCode::kUnsupported));
}

TEST(GraphErrors, APackedWeightCannotBeAnOutput) {
  EXPECT_TRUE(refused({.outputs = {"w"}, .constants = {{"w", pack_weight(noise({2, 3}))}}},
                      {"graph output 'w'", "packed"}));
}

TEST(GraphErrors, AShapeComputedFromAnUpdateIsRefused) {
  EXPECT_TRUE(refused({.inputs = {"x", "sizes", "i", "rows"},
                       .outputs = {"y"},
                       .nodes = {{kUpdate, {"sizes", "i", "rows"}, {"shape"}},
                                 {ReshapeParam{}, {"x", "shape"}, {"y"}}}},
                      {"node 'shape' (UpdateRows)", "decides a shape"}, ErrorCode::kUnsupported));
}

TEST(GraphErrors, AnUpdateMustHaveOneMeaning) {
  const Node update{kUpdate, {"t", "i", "rows"}, {"new"}};
  const auto with = [](std::vector<std::string> outputs, std::vector<Node> nodes) {
    return GraphParam{{"t", "i", "rows"}, std::move(outputs), {}, std::move(nodes)};
  };
  EXPECT_TRUE(refused(with({"t"}, {update}), {"node 'new' (UpdateRows)", "a graph output"}));
  EXPECT_TRUE(refused(with({}, {update, {kUpdate, {"t", "i", "rows"}, {"other"}}}),
                      {"node 'other'", "node 'new' (UpdateRows) also updates"}));
  EXPECT_TRUE(refused(with({"y"}, {update, {kAdd, {"t", "new"}, {"y"}}}),
                      {"cycle", "'y' reads 't', so it must run before 'new' updates"}));
  EXPECT_TRUE(
      refused({.inputs = {"i", "rows"}, .constants = {{"t", noise({2})}}, .nodes = {update}},
              {"node 'new'", "'t', which is a constant"}));
  EXPECT_TRUE(refused({.inputs = {"i", "rows"},
                       .constants = {{"c", noise({2})}},
                       .nodes = {{with({}, {update}), {"c", "i", "rows"}, {}, "inner"}}},
                      {"node 'inner' (Graph)", "'c', which is a constant"}));
}

TEST(GraphErrors, AnOutputThatIsAnUpdateNeedsItsInput) {
  GraphParam param{.inputs = {"w", "g", "rate"},
                   .outputs = {"w2", "v2"},
                   .nodes = {{SgdParam{.momentum = 0.9F}, {"w", "g", "rate"}, {"w2", "v2"}}}};
  const Parts parts{"node 'w2' (Sgd)", "'velocity') must be given", "output 'v2'"};
  EXPECT_TRUE(refused(param, parts));
  param.nodes[0].inputs.resize(5);
  EXPECT_TRUE(refused(param, parts));
}

TEST(GraphErrors, AShapeClashNamesTheNodeEvenInsideAFusedStage) {
  const GraphParam param{
      .inputs = {"x", "skip"},
      .outputs = {"y"},
      .constants = {{"w", noise({4, 3})}},
      .nodes = {
          {kLinear, {"x", "w"}, {"h"}}, {kAdd, {"h", "skip"}, {"sum"}}, {kRelu, {"sum"}, {"y"}}}};
  EXPECT_TRUE(refused_at_setup(param, {noise({2, 3}), noise({5})},
                               {"node 'sum' (Elementwise)", "'h' [2, 4]", "'skip' [5]"}));
  EXPECT_TRUE(refused_at_setup(param, {noise({2, 7}), noise({4})},
                               {"node 'h' (Linear)", "[4, 3]", "'x' [2, 7]"}));
}

TEST(GraphErrors, AShapeClashNamesTheNodeInsideANestedGraph) {
  const GraphParam inner{{"a", "b"}, {"s"}, {}, {{kAdd, {"a", "b"}, {"s"}, "sum"}}};
  EXPECT_TRUE(refused_at_setup({{"x", "y"}, {"z"}, {}, {{inner, {"x", "y"}, {"z"}, "layer"}}},
                               {noise({2}), noise({3})}, {"node 'layer/sum' (Elementwise)"}));
}

TEST(GraphErrors, ARewrittenNodeKeepsItsName) {
  const GraphParam param{
      .inputs = {"x"},
      .outputs = {"y", "k"},
      .constants = {{"w", noise({3, 4})}, {"u", noise({3, 2})}, {"b", noise({4})}},
      .nodes = {{MatmulParam{}, {"x", "w"}, {"q"}},
                {MatmulParam{}, {"x", "u"}, {"k"}},
                {kAdd, {"q", "b"}, {"y"}}}};
  EXPECT_TRUE(refused_at_setup(param, {noise({2, 5})}, {"node 'q' (Matmul"}));
  // As a bias, an f32 row would go with any float type. The Add that was written does not.
  EXPECT_TRUE(refused_at_setup(param, {random_tensor(DataType::kF16, {2, 3}, 1)},
                               {"node 'y' (Elementwise)", "f16", "f32"}));
}

TEST(GraphErrors, ABadIndexNamesTheNodeWhetherFoldedOrRun) {
  GraphParam param{.outputs = {"y"},
                   .constants = {{"table", noise({2, 3})}, {"i", indices({7})}},
                   .nodes = {{GatherParam{}, {"table", "i"}, {"y"}, "look"}}};
  EXPECT_TRUE(
      throws_error([&] { make_operation(param); }, {"node 'look'", "7"}, ErrorCode::kOutOfRange));
  param.optimize = false;
  const GraphOperation graph(param);
  EXPECT_TRUE(throws_error([&] { graph.run({}, context()); }, {"node 'look' (Gather)", "7"},
                           ErrorCode::kOutOfRange));
}

TEST(GraphErrors, ANameStaysOnOneLine) {
  EXPECT_TRUE(refused({.nodes = {{kNeg, {"a\nb"}, {"y"}}}}, {"'a\\"}));
}

}  // namespace
}  // namespace atb::test
