// Merging sibling GEMMs, and packing their weights.
#include <memory>

#include "tests/graph/graphs.h"
#include "tests/support/packed.h"

namespace atb::test {
namespace {

constexpr double kTolerance = 1e-5;

// Linears q and k of the input x, with the weights wq and wk, and `more`.
GraphParam siblings(const std::vector<Node>& more = {}) {
  GraphParam param{.inputs = {"x"},
                   .outputs = {"q", "k"},
                   .constants = {{"wq", noise({5, 8})}, {"wk", noise({19, 8})}},
                   .nodes = {{kLinear, {"x", "wq"}, {"q"}}, {kLinear, {"x", "wk"}, {"k"}}}};
  for (const Node& node : more) {
    param.nodes.push_back(node);
    param.outputs.push_back(node.outputs[0]);
  }
  return param;
}

TEST(Siblings, LinearsAndMatmulsOfOneInputBecomeOneGemm) {
  const Tensor x = noise({3, 8});
  const Tensor wv = noise({7, 8});
  GraphParam param = siblings();
  param.constants.insert({{"bq", random_tensor(DataType::kBf16, {5}, 1)},
                          {"wv", view(wv, {8, 7}, {1, 8})},
                          {"bv", noise({7})}});
  param.nodes[0].inputs.emplace_back("bq");
  param.nodes.push_back({MatmulParam{}, {"x", "wv"}, {"product"}});
  param.nodes.push_back({kAdd, {"bv", "product"}, {"v"}});
  param.outputs.emplace_back("v");
  auto& c = param.constants;

  const Outcome got = run_both(param, {x});
  EXPECT_TRUE(near(got.outputs[0], linear_reference(x, c["wq"], c["bq"]), kTolerance));
  EXPECT_TRUE(near(got.outputs[1], linear_reference(x, c["wk"]), kTolerance));
  EXPECT_TRUE(near(got.outputs[2], linear_reference(x, wv, c["bv"]), kTolerance));
  EXPECT_EQ(got.gemms(), 1U);
  EXPECT_TRUE(got.explains({"q + k + product + v", "merged with sibling GEMMs: 'q', 'k', 'product'",
                            "packed: 'wq', 'wk', 'wv'"}));
}

TEST(Siblings, MergeRatherThanTakeEpilogues) {
  const Outcome got = run_both(siblings({{kRelu, {"k"}, {"gate"}}}), {noise({3, 8})});
  EXPECT_EQ(got.gemms(), 1U);
  EXPECT_TRUE(got.explains({"not fused: 'gate' into the GEMM of 'k': that is merged"}));
}

TEST(Siblings, AMissingBiasKeepsTheSignOfZero) {
  // The product underflows to −0 where the kernel has a fused multiply-add.
  GraphParam param = siblings();
  param.constants["wk"] = floats({1, 8}, {-1e-30});
  param.constants["bq"] = noise({5});
  param.nodes[0].inputs.emplace_back("bq");
  EXPECT_EQ(run_both(param, {floats({1, 8}, {1e-30})}).gemms(), 1U);
}

TEST(Siblings, OneThatCannotMergeSaysWhyAndHoldsNoOtherBack) {
  const auto check = [](const std::vector<Node>& more, const std::string& reason) {
    GraphParam param = siblings(more);
    param.inputs.insert(param.inputs.end(), {"row", "matrix"});
    param.constants["wv"] = noise({8, 8});
    param.constants["half"] = random_tensor(DataType::kF16, {8, 8}, 1);
    const Outcome got = run_both(param, {noise({3, 8}), noise({8}), noise({8, 8})});
    EXPECT_EQ(got.gemms(), 2U);
    EXPECT_TRUE(got.explains({"not merged: 'v' with other GEMMs of 'x'", reason}));
  };
  check({{kLinear, {"x", "matrix"}, {"v"}}}, "weight is not a constant");
  check({{kLinear, {"x", "wv", "row"}, {"v"}}}, "bias is not a constant");
  check({{kLinear, {"x", "wv", "", "row"}, {"v"}}}, "residual");
  check({{LinearParam{Activation::kGelu}, {"x", "wv"}, {"v"}}}, "activation");
  check({{kLinear, {"x", "half"}, {"v"}}}, "type");
  check({{kLinear, {"x", "wv"}, {"v"}}, {kAdd, {"wv", "row"}, {"other"}}}, "use count");
}

TEST(Siblings, LayersThatShareAllTheirWeightsShareOneStack) {
  GraphParam param = siblings({{kLinear, {"z", "wq"}, {"q2"}}, {kLinear, {"z", "wk"}, {"k2"}}});
  param.inputs.emplace_back("z");
  const Outcome got = run_both(param, {noise({3, 8}), noise({2, 8})});
  EXPECT_EQ(got.gemms(), 2U);
  EXPECT_TRUE(got.explains({"packed: 'wq', 'wk'\n"}));
}

TEST(Siblings, StayApartIfMergingWouldHoldAWeightTwice) {
  GraphParam param = siblings({{kLinear, {"y", "wq"}, {"q2"}}, {kLinear, {"z", "wk"}, {"k2"}}});
  param.inputs.insert(param.inputs.end(), {"y", "z"});
  const Outcome got = run_both(param, {noise({3, 8}), noise({2, 8}), noise({1, 8})});
  EXPECT_EQ(got.gemms(), 4U);
  EXPECT_TRUE(got.explains({"its weight has other readers", "packed: 'wq', 'wk'\n"}));
}

TEST(Siblings, WeightsThatTheCallerPackedMergeToo) {
  GraphParam param = siblings();
  const Tensor x = noise({3, 8});
  const Doubles k = linear_reference(x, param.constants["wk"]);
  for (auto& [name, weight] : param.constants) weight = pack_weight(weight);
  const Outcome got = run_both(param, {x});
  EXPECT_TRUE(near(got.outputs[1], k, kTolerance));
  EXPECT_EQ(got.gemms(), 1U);
}

TEST(Siblings, QuantizedWeightsMergeOnlyWithThoseOfTheirLayout) {
  for (const Layout layout : kQuantizedLayouts) {
    const Layout other =
        layout == Layout::kInt8Group32 ? Layout::kInt8Group64 : Layout::kInt8Group32;
    GraphParam param = siblings({{kLinear, {"x", "wv", "bv"}, {"v"}},
                                 {kLinear, {"x", "other"}, {"apart"}},
                                 {kLinear, {"x", "dense"}, {"also apart"}}});
    param.constants = {{"wq", pack_weight(noise({5, 161}), layout)},
                       {"wk", pack_weight(noise({19, 161}), layout)},
                       {"wv", pack_weight(noise({40, 161}), layout)},
                       {"bv", noise({40})},
                       {"other", pack_weight(noise({7, 161}), other)},
                       {"dense", noise({7, 161})}};
    const Outcome got = run_both(param, {noise({13, 161})});
    EXPECT_EQ(got.gemms(), 3U) << to_string(layout);
    EXPECT_TRUE(got.explains({"merged with sibling GEMMs: 'q', 'k', 'v'", "not merged: 'apart'"}));
  }
}

TEST(Packing, AQuantizedWeightTakesTheSameEpiloguesAndServesGatherToo) {
  for (const Layout layout : kQuantizedLayouts) {
    const Outcome got =
        run_both({.inputs = {"ids", "z"},
                  .outputs = {"y"},
                  .constants = {{"w", pack_weight(noise({21, 67}), layout)}, {"bias", noise({21})}},
                  .nodes = {{GatherParam{}, {"w", "ids"}, {"x"}},
                            {MatmulParam{.transpose_b = true}, {"x", "w"}, {"product"}},
                            {kAdd, {"product", "bias"}, {"biased"}},
                            {kRelu, {"biased"}, {"gate"}},
                            {kMul, {"gate", "z"}, {"y"}}}},
                 {indices({20, 0, 7}), noise({3, 21})});
    EXPECT_TRUE(got.plan.kernels().back().starts_with("gemm")) << got.plan.explain();
  }
}

TEST(Packing, AWeightThatCamePackedIsNeverHeldTwice) {
  for (const bool shared : {false, true}) {
    Tensor weight = pack_weight(noise({21, 67}), Layout::kInt4Group32);
    const Tensor x = noise({3, 67});
    const Tensors expected = make_operation(kLinear)->run({x, weight}, context());
    const std::weak_ptr<const void> memory = weight.owner();
    GraphParam param{{"x"}, {"y"}, {{"w", weight}}, {{kLinear, {"x", "w"}, {"y"}}}};
    if (!shared) weight = {};
    const GraphOperation graph(std::move(param));
    // The graph either reads the caller's memory, or has let it go.
    EXPECT_EQ(memory.use_count(), shared ? 2 : 0);
    EXPECT_TRUE(same_bits(run_guarded(graph, {x}).outputs, expected));
  }
}

TEST(Packing, AConstantOfBytesIsPackedOnce) {
  for (const DataType type : {DataType::kU8, DataType::kI8}) {
    for (const NodeOperation& product :
         {NodeOperation(QuantizedLinearParam{}), NodeOperation(MatmulParam{.transpose_b = true})}) {
      const Outcome got = run_both(
          {{"x"}, {"y"}, {{"w", random_bits(type, {21, 67}, 1)}}, {{product, {"x", "w"}, {"y"}}}},
          {random_bits(type, {3, 67}, 2)});
      EXPECT_TRUE(got.explains({"\npacked: 'w'\n"}));
      EXPECT_FALSE(got.explains({"on each call"}));
    }
  }
}

TEST(Packing, AMatmulOfBytesTakesAnEpilogueOnItsWrappedResult) {
  const auto bytes = [](const Dims& shape) { return random_bits(DataType::kI8, shape, shape[0]); };
  const Outcome got =
      run_both({.inputs = {"x", "z"},
                .outputs = {"y"},
                .constants = {{"w", bytes({67, 21})}},
                .nodes = {{MatmulParam{}, {"x", "w"}, {"product"}},
                          {ElementwiseParam{.op = ElementwiseOp::kMax}, {"product", "z"}, {"y"}}}},
               {bytes({3, 67}), bytes({21})});
  EXPECT_TRUE(got.plan.kernels().back().starts_with("gemm")) << got.plan.explain();
}

TEST(Packing, ATiedEmbeddingIsPackedOnceEvenUnderTwoNames) {
  const Tensor table = noise({21, 8});
  const Outcome got =
      run_both({.inputs = {"ids"},
                .outputs = {"logits"},
                .constants = {{"embedding", table}, {"head", table}},
                .nodes = {{GatherParam{}, {"embedding", "ids"}, {"x"}},
                          {MatmulParam{.transpose_b = true}, {"x", "head"}, {"logits"}}}},
               {indices({20})});
  EXPECT_TRUE(near(got.outputs[0], linear_reference(rows_of(table, 20, 21), table), kTolerance));
  EXPECT_TRUE(got.explains({"\npacked: 'embedding'\n"}));
  EXPECT_EQ(got.steps(), 2U);
}

TEST(Packing, AWeightThatIsNeededDenseStaysDense) {
  const auto check = [](const Node& other, const std::string& output, const std::string& reason) {
    const Outcome got = run_both({.inputs = {"x", "z", "i"},
                                  .outputs = {"y", output},
                                  .constants = {{"w", noise({4, 4})}},
                                  .nodes = {{kLinear, {"x", "w"}, {"y"}}, other}},
                                 {noise({2, 4}), noise({4}), indices({1})});
    EXPECT_TRUE(got.explains({"not packed: 'w': " + reason}));
  };
  check({kAdd, {"z", "w"}, {"o"}}, "o", "node 'o' (Elementwise) needs it dense");
  check({GatherParam{.axis = 1}, {"w", "i"}, {"o"}}, "o", "node 'o' (Gather)");
  check({MatmulParam{}, {"z", "w"}, {"o"}}, "o", "node 'o' (Matmul)");
  check({kNeg, {"z"}, {"o"}}, "w", "it is also a graph output");
}

TEST(Packing, ReleasesEachDenseWeightBeforeItPacksTheNext) {
  // Releasing the first weight changes the second, so the result shows which came first.
  const Tensor first = floats({1, 1}, {2});
  const Tensor second = floats({1, 1}, {0});
  GraphParam param{.inputs = {"x"},
                   .outputs = {"y"},
                   .constants = {{"second", second}},
                   .nodes = {{kLinear, {"x", "first"}, {"h"}}, {kLinear, {"h", "second"}, {"y"}}}};
  const auto on_release = [&](const void*) { *second.data<float>() = 3; };
  param.constants["first"] = Tensor(DataType::kF32, {1, 1}, first.data(),
                                    {.owner = std::shared_ptr<const void>(&first, on_release)});
  const auto graph = make_operation(std::move(param));
  EXPECT_TRUE(near(graph->run({floats({1}, {1})}, context())[0], {6}));
  EXPECT_EQ(second.owner().use_count(), 1);
}

TEST(Packing, AWeightWithoutAnOwnerIsCopiedWhetherDenseOrPacked) {
  const Tensor x = noise({2, 3});
  for (const bool packed : {false, true}) {
    const Tensor dense = noise({17, 3});
    const Doubles expected = linear_reference(x, dense);
    const Tensor memory = packed ? pack_weight(dense) : dense;
    const Tensor weight(DataType::kF32, {17, 3}, memory.data(), {.layout = memory.layout()});
    const GraphOperation graph({{"x"}, {"y"}, {{"w", weight}}, {{kLinear, {"x", "w"}, {"y"}}}});
    *memory.data<float>() += 100;
    EXPECT_TRUE(near(graph.run({x}, context())[0], expected, kTolerance));
  }
}

TEST(Packing, DoesNotHappenWithoutOptimisation) {
  GraphParam param = siblings();
  param.optimize = false;
  const std::weak_ptr<const void> dense = param.constants["wq"].owner();
  const auto graph = make_operation(std::move(param));
  EXPECT_FALSE(dense.expired());
  EXPECT_EQ(run_guarded(*graph, {noise({3, 8})}).gemms(), 2U);
}

}  // namespace
}  // namespace atb::test
