// Order, outputs, constants, views and memory.
#include <memory>

#include "tests/graph/graphs.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

TEST(Graph, AddsThreeTensorsFromNodesInAnyOrder) {
  const Outcome got = run_both({.inputs = {"a", "b", "c"},
                                .outputs = {"y"},
                                .nodes = {{kAdd, {"ab", "c"}, {"y"}}, {kAdd, {"a", "b"}, {"ab"}}}},
                               {floats({2}, {1, 2}), floats({2}, {10, 20}), floats({}, {100})});
  EXPECT_TRUE(near(got.outputs[0], {111, 122}));
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_EQ(got.plan.workspace_bytes(), 0U);
}

TEST(Graph, KeepsAnOrderThatIsValid) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"second", "third"},
                                .nodes = {{SoftmaxParam{}, {"x"}, {"first"}},
                                          {SoftmaxParam{}, {"first"}, {"second"}},
                                          {kNeg, {"x"}, {"third"}}}},
                               {noise({4})});
  const std::string text = got.plan.explain();
  EXPECT_LT(text.find(" second "), text.find(" third ")) << text;
}

TEST(Graph, AnOutputMayBeAnInputAConstantOrARepeat) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"x", "c", "y", "y"},
                                .constants = {{"c", floats({1}, {7})}},
                                .nodes = {{kNeg, {"x"}, {"y"}}}},
                               {floats({2}, {1, 2})});
  EXPECT_TRUE(same_bits(got.outputs, {floats({2}, {1, 2}), floats({1}, {7}), floats({2}, {-1, -2}),
                                      floats({2}, {-1, -2})}));
}

TEST(Graph, MayBeEmpty) { EXPECT_TRUE(run_both({}, {}).outputs.empty()); }

TEST(Graph, AnOutputThatIsAViewIsNotReused) {
  const GraphOperation graph({.inputs = {"x"},
                              .outputs = {"column", "y"},
                              .nodes = {{kRelu, {"x"}, {"r"}},
                                        {ReshapeParam{.shape = {-1, 1}}, {"r"}, {"column"}},
                                        {kAdd, {"r", "r"}, {"twice"}},
                                        {kNeg, {"twice"}, {"y"}}}});
  for (const std::int64_t size : {2, 67}) {
    const Tensor x = floats({size}, {-1, 2});
    for (int run = 0; run < 2; ++run) {
      EXPECT_TRUE(same_bits(graph.run({x}, context()),
                            {floats({size, 1}, {0, 2}), floats({size}, {-0.0, -4})}));
      EXPECT_TRUE(same_bits(x, floats({size}, {-1, 2})));
    }
  }
}

TEST(Graph, ReshapesSlicesAndTransposesAreViews) {
  GraphParam param{.inputs = {"x"},
                   .outputs = {"y"},
                   .nodes = {{ReshapeParam{.shape = {2, 3}}, {"x"}, {"matrix"}},
                             {TransposeParam{}, {"matrix"}, {"turned"}},
                             {SliceParam{.starts = {1}, .ends = {3}}, {"turned"}, {"part"}},
                             {kNeg, {"part"}, {"y"}}}};
  const Tensor x = floats({6}, {1, 2, 3, 4, 5, 6});
  const Outcome got = run_both(param, {x});
  EXPECT_TRUE(near(got.outputs[0], {-2, -5, -3, -6}));
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_TRUE(got.explains({"matrix: a view", "turned: a view", "part: a view"}));

  param.optimize = false;
  const Outcome plain = run_guarded(GraphOperation(param), {x});
  EXPECT_EQ(plain.steps(), 4U);
  EXPECT_TRUE(plain.explains({"not optimised"}));
}

TEST(Graph, TheWorkspaceDoesNotGrowWithDepthUnlessOptimisationIsOff) {
  const auto workspace = [](int depth, bool optimize) {
    GraphParam param{.inputs = {"0"}, .outputs = {std::to_string(depth)}, .optimize = optimize};
    for (int i = 0; i < depth; ++i) {
      param.nodes.push_back({SoftmaxParam{}, {std::to_string(i)}, {std::to_string(i + 1)}});
    }
    return run_guarded(GraphOperation(param), {noise({4, 64})}).plan.workspace_bytes();
  };
  EXPECT_EQ(workspace(20, true), workspace(4, true));
  EXPECT_EQ(workspace(20, false), 19U * 1024U);
}

TEST(Graph, AConstantWithoutAnOwnerIsCopied) {
  const Tensor values = noise({3, 5});
  for (const Striding striding : kStridings) {
    const Tensor memory = restrided(values, striding);
    const Tensor c(DataType::kF32, {3, 5}, memory.data(), {.strides = memory.strides()});
    const GraphOperation graph({.outputs = {"c"}, .constants = {{"c", c}}});
    copy_elements(noise({3, 5}), memory);
    EXPECT_TRUE(same_bits(graph.run({}, context())[0], values)) << to_string(striding);
  }
}

TEST(Graph, AConstantWithAnOwnerIsSharedWhileItIsNeeded) {
  GraphParam param{.inputs = {"x"},
                   .outputs = {"y"},
                   .constants = {{"used", noise({2})}, {"unused", noise({2})}},
                   .nodes = {{kAdd, {"x", "used"}, {"y"}}}};
  const std::weak_ptr<const void> used = param.constants["used"].owner();
  const std::weak_ptr<const void> unused = param.constants["unused"].owner();
  auto graph = make_operation(std::move(param));
  EXPECT_FALSE(used.expired());
  EXPECT_TRUE(unused.expired());
  graph.reset();
  EXPECT_TRUE(used.expired());
}

TEST(Graph, ItsInputsAreDescribedByTheirReaders) {
  const GraphOperation graph({.inputs = {"x", "shape", "w", "table", "i", "columns"},
                              .outputs = {"y", "new", "picked", "new"},
                              .nodes = {{ReshapeParam{}, {"x", "shape"}, {"rows"}},
                                        {kLinear, {"rows", "w"}, {"y"}},
                                        {kUpdate, {"table", "i", "y"}, {"new"}},
                                        {GatherParam{.axis = 1}, {"columns", "i"}, {"picked"}}}});
  const OperationInfo& info = graph.info();
  EXPECT_EQ(info.type, "Graph");
  for (const InputInfo& input : info.inputs) {
    EXPECT_EQ(input.decides_shape, input.name == "shape") << input.name;
    EXPECT_EQ(input.accepts_packed, input.name == "w") << input.name;
    EXPECT_EQ(input.updated, input.name == "table") << input.name;
  }
  for (std::size_t i = 0; i < info.outputs.size(); ++i) {
    EXPECT_EQ(info.outputs[i].same_as_input, i == 1 ? std::optional<std::size_t>(3) : std::nullopt);
  }
}

TEST(Graph, APlanHoldsOnlyForTheValuesThatDecidedItsShapes) {
  const GraphOperation graph({{"x", "s"}, {"y"}, {}, {{ReshapeParam{}, {"x", "s"}, {"y"}}}});
  TensorPack pack{{noise({6}), indices({2, 3})}, {noise({2, 3})}};
  const Plan plan = graph.setup(pack, context());
  graph.execute(plan, pack, {}, context());
  EXPECT_TRUE(near(pack.outputs[0], to_doubles(pack.inputs[0])));
  pack.inputs[1] = indices({3, 2});
  EXPECT_TRUE(throws_error([&] { graph.execute(plan, pack, {}, context()); }, {"'s'"}));
}

TEST(Graph, DropsNodesThatLeadNowhere) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"y"},
                                .nodes = {{SoftmaxParam{}, {"x"}, {"a"}},
                                          {SoftmaxParam{}, {"a"}, {"b"}},
                                          {kNeg, {"x"}, {"y"}}}},
                               {noise({3})});
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_TRUE(got.explains({"dropped as unused: 'a', 'b'"}));
}

TEST(Graph, MergesNodesThatDoTheSameAndNoOthers) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"y"},
                                .nodes = {{SoftmaxParam{}, {"x"}, {"a"}},
                                          {SoftmaxParam{}, {"x"}, {"b"}},
                                          {SoftmaxParam{.log = true}, {"x"}, {"log"}},
                                          {LayerNormParam{}, {"a"}, {"c"}},
                                          {LayerNormParam{}, {"b", "", ""}, {"d"}},
                                          {ConcatParam{}, {"c", "d", "log"}, {"y"}}}},
                               {noise({3})});
  EXPECT_TRUE(got.explains({"merged as duplicates of earlier nodes: 'b', 'd'\n"}));
}

TEST(Graph, FoldsWhatDependsOnConstantsAlone) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"y"},
                                .constants = {{"c", floats({3}, {1, 2, 3})}},
                                .nodes = {{kMul, {"c", "c"}, {"squares"}},
                                          {ReduceParam{}, {"squares"}, {"sum"}},
                                          {kAdd, {"x", "sum"}, {"y"}}}},
                               {floats({2}, {1, 2})});
  EXPECT_TRUE(near(got.outputs[0], {15, 16}));
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_TRUE(got.explains({"folded into constants: 'squares', 'sum'"}));
}

TEST(Graph, DoesNotFoldWhatWouldFillTheMemory) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  const GraphOperation graph(
      {.outputs = {"y"},
       .constants = {{"c", floats({}, {5})}},
       .nodes = {{ExpandParam{.shape = {kHuge}}, {"c"}, {"wide"}},
                 {SliceParam{.starts = {0}, .ends = {2}}, {"wide"}, {"y"}}}});
  const Outcome got = run_guarded(graph, {});
  EXPECT_TRUE(near(got.outputs[0], {5, 5}));
  EXPECT_TRUE(got.explains({"not folded: 'wide'", "larger than its inputs"}));
}

TEST(Graph, AShapeMayBeComputedFromConstantsEvenWithoutOptimisation) {
  const Outcome got = run_both({.inputs = {"x"},
                                .outputs = {"y"},
                                .constants = {{"a", indices({1})}, {"b", indices({3})}},
                                .nodes = {{kAdd, {"a", "a"}, {"two"}},
                                          {ConcatParam{}, {"two", "b"}, {"shape"}},
                                          {ReshapeParam{}, {"x", "shape"}, {"y"}}}},
                               {noise({6})});
  EXPECT_EQ(got.outputs[0].shape(), Dims({2, 3}));
}

}  // namespace
}  // namespace atb::test
