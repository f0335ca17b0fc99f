// Nested graphs, and large ones.
#include "tests/graph/graphs.h"

namespace atb::test {
namespace {

// x + length, in as many nodes, listed backwards.
GraphParam chain(int length) {
  GraphParam param{{"0"}, {std::to_string(length)}, {{"one", floats({}, {1})}}};
  const NodeOperation add = kAdd;
  for (int i = length; i > 0; --i) {
    param.nodes.push_back({add, {std::to_string(i - 1), "one"}, {std::to_string(i)}});
  }
  return param;
}

TEST(Nesting, FusionCrossesTheBoundaryOfAGraph) {
  const auto inner = make_operation(chain(2));
  const Outcome got = run_both({{"x"}, {"b"}, {}, {{inner, {"x"}, {"a"}}, {inner, {"a"}, {"b"}}}},
                               {floats({}, {1})});
  EXPECT_TRUE(near(got.outputs[0], {5}));
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_TRUE(got.explains({"a/1 + a/2 + b/1 + b/2"}));
}

TEST(Nesting, AnInputPassedThroughCostsNothingAndKeepsItsName) {
  const GraphParam through{.inputs = {"a"}, .outputs = {"a"}};
  const GraphParam param{.inputs = {"x", "shape"},
                         .outputs = {"z"},
                         .nodes = {{through, {"shape"}, {"s"}},
                                   {kNeg, {"x"}, {"n"}},
                                   {ReshapeParam{}, {"n", "s"}, {"y"}},
                                   {through, {"y"}, {"z"}}}};
  const Outcome got = run_both(param, {floats({2}, {1, 2}), indices({2, 1})});
  EXPECT_TRUE(same_bits(got.outputs[0], floats({2, 1}, {-1, -2})));
  EXPECT_EQ(got.steps(), 1U);
  EXPECT_EQ(GraphOperation(param).info().outputs[0].name, "z");
}

TEST(Nesting, PackedWeightsAreSharedAndOutliveTheirGraph) {
  const auto layer = [](double weight) {
    return make_operation(GraphParam{
        {"x"}, {"y"}, {{"w", floats({1, 1}, {weight})}}, {{kLinear, {"x", "w"}, {"y"}}}});
  };
  const auto outer = make_operation(
      GraphParam{{"x"}, {"a", "b"}, {}, {{layer(2), {"x"}, {"a"}}, {layer(3), {"x"}, {"b"}}}});
  const Outcome got = run_guarded(*outer, {floats({1}, {5})});
  EXPECT_TRUE(same_bits(got.outputs, {floats({1}, {10}), floats({1}, {15})}));
  EXPECT_TRUE(got.explains({"packed: 'a/w', 'b/w'\n", "a nested graph already holds its weight"}));
}

TEST(Nesting, GoesDeep) {
  auto graph = make_operation(chain(1));
  for (int depth = 0; depth < 200; ++depth) {
    graph = make_operation(GraphParam{{"x"}, {"y"}, {}, {{graph, {"x"}, {"y"}}}});
  }
  EXPECT_TRUE(near(graph->run({floats({}, {1})}, context())[0], {2}));
}

TEST(LargeGraphs, MoreThanAMillionNodesAreRefusedBeforeTheyAreExpanded) {
  const auto inner = make_operation(chain(10'000));
  for (const int copies : {101, 100'000}) {
    GraphParam param{.inputs = {"0"}};
    for (int i = 0; i < copies; ++i) {
      param.nodes.push_back({inner, {std::to_string(i)}, {std::to_string(i + 1)}});
    }
    EXPECT_TRUE(throws_error([&] { make_operation(std::move(param)); },
                             {std::to_string(copies) + "0000 nodes", "limit is 1000000"},
                             ErrorCode::kLimitExceeded));
  }
}

TEST(LargeGraphs, ALongChainRuns) {
  EXPECT_TRUE(near(make_operation(chain(200'000))->run({floats({}, {0})}, context())[0], {2e5}));
}

TEST(LargeGraphs, ALongCycleGetsAShortMessage) {
  GraphParam param = chain(50'000);
  param.nodes.back().inputs[0] = "50000";
  EXPECT_TRUE(throws_error([&] { make_operation(std::move(param)); }, {"cycle", "49992 more"}));
}

TEST(LargeGraphs, AWideGraphRuns) {
  GraphParam param{.inputs = {"x"}, .outputs = {"y"}, .nodes = {{ConcatParam{}, {}, {"y"}}}};
  Doubles expected;
  for (int i = 0; i < 10'000; ++i) {
    const std::string name = std::to_string(i);
    param.constants["w" + name] = floats({1, 1}, {static_cast<double>(i)});
    param.nodes.push_back({kLinear, {"x", "w" + name}, {"h" + name}});
    param.nodes.push_back({kNeg, {"h" + name}, {name}});
    param.nodes[0].inputs.push_back(name);
    expected.push_back(-2.0 * i);
  }
  const Outcome got = run_guarded(GraphOperation(std::move(param)), {floats({1}, {2})});
  EXPECT_TRUE(near(got.outputs[0], expected));
  EXPECT_EQ(got.gemms(), 1U);
}

}  // namespace
}  // namespace atb::test
