// Precision drops only where the caller asks, and explain() owns up to whatever is slow.
#include <gtest/gtest.h>

#include "tests/promises/transformer.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using enum DataType;

Tensor matrix(std::int64_t rows, std::int64_t columns, DataType type = kF32) {
  return random_tensor(type, {rows, columns}, 1);
}

template <class P>
std::string explain(const P& param, const TensorPack& pack) {
  return make_operation(param)->setup(pack, Context({.threads = 1})).explain();
}

TEST(Precision, OfF32SurvivesNarrowWeights) {
  // Multiplying by the identity keeps every bit, unless something on the way is narrowed.
  const Tensor x = matrix(9, 35);
  Doubles identity(36, 0);
  identity[0] = 1;
  for (const DataType type : {kF32, kF16, kBf16}) {
    const auto graph = make_operation(GraphParam{
        .inputs = {"x"},
        .outputs = {"y"},
        .constants = {{"weight", from_doubles(type, {35, 35}, identity)}},
        .nodes = {{LinearParam{}, {"x", "weight"}, {"y"}}},
    });
    for (const Context& context : contexts_per_isa()) {
      EXPECT_TRUE(same_bits(graph->run({x}, context)[0], x));
    }
  }
}

TEST(Precision, DropsWhereACastAsksEvenWhenFused) {
  const auto graph = make_operation(GraphParam{
      .inputs = {"x"},
      .outputs = {"y"},
      .nodes = {{CastParam{kBf16}, {"x"}, {"narrow"}}, {CastParam{kF32}, {"narrow"}, {"y"}}},
  });
  const Tensor x = matrix(3, 67);
  const Doubles rounded = to_doubles(from_doubles(kBf16, x.shape(), to_doubles(x)));
  for (const Context& context : contexts_per_isa()) {
    EXPECT_TRUE(near(graph->run({x}, context)[0], rounded));
  }
}

TEST(Explain, NamesEveryKernelAndNodeAndHasNoComplaintAboutATransformer) {
  const GraphParam graph = transformer_graph();
  const Plan plan = make_operation(graph)->setup({batch_of({9, 20})}, Context({.threads = 1}));
  const std::string text = plan.explain();
  EXPECT_TRUE(contains(text, plan.kernels()));
  EXPECT_TRUE(contains(text, {"layer.0.q", "layer.0.attention", "layer.0.gelu", "workspace"}));
  EXPECT_LT(plan.kernels().size(), graph.nodes.size());
  EXPECT_FALSE(contains(text, {"copied"}));
}

TEST(Explain, ShowsTheCopyOfAnInputThatAKernelCannotRead) {
  const Tensor x = matrix(9, 35);
  EXPECT_FALSE(contains(explain(LayerNormParam{}, {{x}}), {"copied"}));
  EXPECT_TRUE(contains(explain(LayerNormParam{}, {{restrided(x, Striding::kColumnMajor)}}),
                       {"copied 'x': "}));
}

TEST(Explain, ShowsTheCopyIntoAStridedOutput) {
  const Tensor x = matrix(9, 35);
  EXPECT_TRUE(
      contains(explain(SoftmaxParam{}, {{x}, {restrided(x, Striding::kGaps)}}), {"copied", "'y'"}));
}

TEST(Explain, ShowsAReshapeThatCannotBeAView) {
  const GraphParam graph{
      .inputs = {"x"},
      .outputs = {"y"},
      .nodes = {{TransposeParam{}, {"x"}, {"turned"}},
                {ReshapeParam{{-1}}, {"turned"}, {"flat"}},
                {SoftmaxParam{}, {"flat"}, {"y"}}},
  };
  EXPECT_TRUE(contains(explain(graph, {{matrix(9, 35)}}), {"flat", "copied 'turned': "}));
}

TEST(Explain, ShowsAWeightThatIsPackedOnEveryCall) {
  const Tensor x = matrix(9, 35);
  const Tensor weight = matrix(19, 35);
  EXPECT_TRUE(contains(explain(LinearParam{}, {{x, weight}}), {"'weight'", "pack_weight"}));
  EXPECT_FALSE(contains(explain(LinearParam{}, {{x, pack_weight(weight)}}), {"pack_weight"}));
}

TEST(Explain, ShowsSlowKernels) {
  const Tensor integers = matrix(9, 9, kI32);
  EXPECT_TRUE(contains(explain(MatmulParam{}, {{integers, integers}}), {"slow", "i32"}));
  for (const Context& context : contexts_per_isa()) {
    const Plan plan = make_operation(SoftmaxParam{})->setup({{matrix(9, 35)}}, context);
    // Only GEMM uses the extensions of an instruction set.
    const std::string isa(context.isa());
    EXPECT_TRUE(contains(plan.kernels().at(0),
                         {isa == "avx_vnni" ? "avx2" : isa.substr(0, isa.find('_'))}));
    EXPECT_EQ(static_cast<bool>(contains(plan.explain(), {"slow"})), context.isa() == "portable");
  }
}

TEST(Explain, ShowsAFusionThatDidNotApplyAndWhy) {
  GraphParam graph{
      .inputs = {"x"},
      .outputs = {"gate"},
      .constants = {{"weight", matrix(19, 35)}},
      .nodes = {{LinearParam{}, {"x", "weight"}, {"up"}},
                {ActivationParam{Activation::kSilu}, {"up"}, {"gate"}}},
  };
  EXPECT_FALSE(contains(explain(graph, {{matrix(9, 35)}}), {"not fused"}));
  graph.outputs.emplace_back("up");
  EXPECT_TRUE(
      contains(explain(graph, {{matrix(9, 35)}}), {"not fused", "'gate'", "'up'", "graph output"}));
}

}  // namespace
}  // namespace atb::test
