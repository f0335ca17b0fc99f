// A sequence's result depends neither on the threads nor on what else is in the batch.
#include <gtest/gtest.h>

#include "tests/promises/transformer.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum DataType;
using Tensors = std::vector<Tensor>;

TEST(SameBits, OnAnyNumberOfThreads) {
  const auto model = make_operation(transformer_graph({.layers = 2}));
  const Tensors inputs = batch_of({140, 1, 37});
  for (const Context& alone : contexts_per_isa()) {
    const Tensors expected = model->run(inputs, alone);
    for (const int threads : {2, 3, 7, 32}) {
      const Context context({.threads = threads, .isa = std::string(alone.isa())});
      EXPECT_TRUE(same_bits(model->run(inputs, context), expected))
          << alone.isa() << " on " << threads;
    }
  }
}

TEST(SameBits, WithAndWithoutOptimisation) {
  GraphParam graph = transformer_graph({.layers = 2});
  const auto fused = make_operation(graph);
  graph.optimize = false;
  const auto plain = make_operation(graph);
  const Tensors inputs = batch_of({19, 1, 37});
  for (const Context& context : contexts_per_isa()) {
    EXPECT_TRUE(same_bits(fused->run(inputs, context), plain->run(inputs, context)));
  }
}

TEST(SameBits, ForASequenceAloneAndInABatch) {
  const Tensors inputs = batch_of({5, 1, 131, 0, 2, 18});
  const Integers offsets = to_integers(inputs[1]);
  for (const DataType weights : {kF32, kF16}) {
    const auto model = make_operation(transformer_graph({.weights = weights}));
    for (const Context& context : contexts_per_isa(2)) {
      const Tensors together = model->run(inputs, context);
      for (std::int64_t s = 0; s + 1 < std::ssize(offsets); ++s) {
        const std::int64_t begin = offsets[s];
        const std::int64_t end = offsets[s + 1];
        const Tensors alone =
            model->run({rows_of(inputs[0], begin, end), batch_of({end - begin})[1]}, context);
        EXPECT_TRUE(
            same_bits(alone, {rows_of(together[0], begin, end), rows_of(together[1], s, s + 1)}))
            << context.isa() << ", sequence " << s;
      }
    }
  }
}

/// Any run of the first input's rows gives the same as it does among all of them.
void expect_rows_independent(const Operation& operation, const Tensors& inputs) {
  const std::int64_t rows = inputs[0].shape()[0];
  for (const Context& context : contexts_per_isa(3)) {
    const Tensor all = operation.run(inputs, context)[0];
    for (const std::int64_t count : {1, 2, 3, 5, 7, 13}) {
      Tensors some = inputs;
      some[0] = rows_of(inputs[0], rows - count - 1, rows - 1);
      EXPECT_TRUE(
          same_bits(operation.run(some, context)[0], rows_of(all, rows - count - 1, rows - 1)))
          << operation.info().type << " on " << context.isa() << " with " << count << " rows";
    }
  }
}

TEST(SameBits, ForOneRowOfAGemmAndForMany) {
  const Tensor x = random_tensor(kF32, {50, 1100}, 1);
  const auto linear = make_operation(LinearParam{Activation::kGelu});
  for (const DataType type : {kF32, kF16, kBf16}) {
    const Tensor weight = random_tensor(type, {83, 1100}, 2, -0.1, 0.1);
    const Tensor bias = random_tensor(type, {83}, 3);
    expect_rows_independent(*linear, {x, weight, bias});
    expect_rows_independent(*linear, {x, pack_weight(weight), bias});
  }
  const auto matmul = make_operation(MatmulParam{});
  expect_rows_independent(*matmul, {x, random_tensor(kF32, {1100, 83}, 4)});
  expect_rows_independent(*matmul, {x, random_tensor(kF32, {1100}, 5)});
}

TEST(SameBits, ForOneRowOfAReductionAndForMany) {
  for (const std::int64_t width : {3, 67, 20011}) {
    const Tensors x = {random_tensor(kF32, {15, width}, 1)};
    expect_rows_independent(*make_operation(LayerNormParam{}), x);
    expect_rows_independent(*make_operation(RmsNormParam{}), x);
    expect_rows_independent(*make_operation(L2NormalizeParam{}), x);
    expect_rows_independent(*make_operation(SoftmaxParam{}), x);
    expect_rows_independent(*make_operation(ReduceParam{.axes = {1}}), x);
    expect_rows_independent(*make_operation(ActivationParam{Activation::kGelu}), x);
  }
}

TEST(SameBits, ForOneImageOfAConvolutionAndForMany) {
  const Tensor x = random_tensor(kF32, {15, 6, 5, 7}, 1);
  const Tensor bias = random_tensor(kF32, {6}, 2);
  for (const std::int64_t groups : {1, 2, 6}) {
    expect_rows_independent(*make_operation(ConvParam{.pads = {1, 1, 1, 1}, .groups = groups}),
                            {x, random_tensor(kF32, {6, 6 / groups, 3, 3}, 3), bias});
  }
}

TEST(SameBits, HoweverAPromptIsCutIntoChunks) {
  constexpr std::int64_t kTokens = 300;
  const Tensor q = random_tensor(kF32, {kTokens, 4, 12}, 1);
  const Tensor k = random_tensor(kF32, {kTokens, 2, 12}, 2);
  const Tensor v = random_tensor(kF32, {kTokens, 2, 12}, 3);
  const auto attention = make_operation(AttentionParam{.causal = true});
  const Integers cuts = {0, 1, 2, 19, 127, 128, 129, 250, 299, kTokens};
  for (const Context& context : contexts_per_isa(2)) {
    const Tensor whole = attention->run({q, k, v}, context)[0];
    for (std::size_t i = 1; i < cuts.size(); ++i) {
      const Tensors chunk = {rows_of(q, cuts[i - 1], cuts[i]), rows_of(k, 0, cuts[i]),
                             rows_of(v, 0, cuts[i])};
      EXPECT_TRUE(
          same_bits(attention->run(chunk, context)[0], rows_of(whole, cuts[i - 1], cuts[i])))
          << context.isa() << ", up to token " << cuts[i];
    }
  }
}

}  // namespace
}  // namespace atb::test
