// Attention on tensor cores: on the host with emulated warps, and on each real GPU.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "atb/atb.h"
#include "tests/devices/cuda/stand_in.h"
#include "tests/ops/table.h"
#include "tests/support/checks.h"

namespace atb::test::cuda {
namespace {

struct Shape {
  DataType type = kF16;
  Integers queries{};
  Integers keys{};
  std::int64_t heads = 1;
  std::int64_t kv_heads = 1;
  std::int64_t size = 16;
  bool causal = false;
};

std::int64_t total(const Integers& lengths) { return to_integers(offsets_of(lengths)).back(); }

/// q, k and v are in row-major order.
Doubles attend(const Shape& s, const Doubles& q, const Doubles& k, const Doubles& v) {
  const Integers first_query = to_integers(offsets_of(s.queries));
  const Integers first_key = to_integers(offsets_of(s.keys));
  Doubles y(q.size());
  for (std::size_t sequence = 0; sequence < s.queries.size(); ++sequence) {
    for (std::int64_t i = 0; i < s.queries[sequence] * s.heads; ++i) {
      const std::int64_t row = (first_query[sequence] * s.heads + i) * s.size;
      const std::int64_t hidden = s.causal ? s.queries[sequence] - 1 - i / s.heads : 0;
      double sum = 0;
      for (std::int64_t j = 0; j < s.keys[sequence] - hidden; ++j) {
        const std::int64_t kv_head = i % s.heads / (s.heads / s.kv_heads);
        const std::int64_t key = ((first_key[sequence] + j) * s.kv_heads + kv_head) * s.size;
        double score = 0;
        for (std::int64_t d = 0; d < s.size; ++d) score += q[row + d] * k[key + d];
        const double weight = std::exp(score / std::sqrt(static_cast<double>(s.size)));
        sum += weight;
        for (std::int64_t d = 0; d < s.size; ++d) y[row + d] += weight * v[key + d];
      }
      for (std::int64_t d = 0; d < s.size && sum > 0; ++d) y[row + d] /= sum;
    }
  }
  return y;
}

class TensorCoreAttention : public OnEitherGpu {
 protected:
  static Inputs inputs_for(const Shape& s) {
    return {random_tensor(s.type, {total(s.queries), s.heads, s.size}, 1),
            random_tensor(s.type, {total(s.keys), s.kv_heads, s.size}, 2),
            random_tensor(s.type, {total(s.keys), s.kv_heads, s.size}, 3), offsets_of(s.queries),
            offsets_of(s.keys)};
  }

  /// Without fast_math, only the result may be rounded.
  void check(const Shape& s, const Inputs& in, bool fast_math = false) {
    const auto [outputs, plan] =
        run_on(context(fast_math), *make_operation(AttentionParam{.causal = s.causal}), in);
    EXPECT_EQ(plan.kernels(),
              std::vector{"attention_mma_" + std::string(to_string(s.type)) + "_cuda"});
    const double rounding = spacing(s.type == kF32 ? kF16 : s.type, 1) / 2;
    EXPECT_TRUE(near(outputs[0], attend(s, to_doubles(in[0]), to_doubles(in[1]), to_doubles(in[2])),
                     fast_math ? 8 * rounding : 1e-5, rounding));
  }
};

TEST_P(TensorCoreAttention, MatchesPlainLoopsOnUnpaddedSequences) {
  const Integers lengths{3, 0, 130, 64, 1};
  for (const Shape& shape : {Shape{kF16, lengths, lengths, 2, 2},
                             {kBf16, {70, 2}, {70, 2}, 4, 2, 32, true},
                             // Queries after cached keys, and queries with nothing to see.
                             {kF16, {5, 70, 2}, {140, 3, 0}, 2, 1, 16, true}}) {
    check(shape, inputs_for(shape));
  }
}

TEST_P(TensorCoreAttention, TakesTheUsualHeadSizesWithFastMath) {
  for (const Shape& shape : {Shape{kF32, {20, 7}, {70, 7}, 2, 1, 64, true},
                             {kF32, {9}, {40}, 1, 1, 128},
                             {kF16, {17}, {70}, 1, 1, 80},
                             {kBf16, {17}, {70}, 1, 1, 128, true}}) {
    check(shape, inputs_for(shape), true);
  }
}

TEST_P(TensorCoreAttention, ReadsUnalignedReversedAndPaddedOperandsInPlace) {
  const Shape shape{kF16, {20, 20}, {20, 20}, 2, 2};
  const Tensor memory = random_tensor(kF16, {41 * 99}, 4);
  const auto part = [&](std::int64_t row, std::int64_t first) {
    return view(memory, {40, 2, 16}, {row, 16, 1}, first);
  };
  const Tensor offsets = offsets_of(shape.queries);
  check(shape, {part(99, 1), part(99, 33), part(-99, 39 * 99 + 65), offsets});
  const auto batch = [&](std::int64_t next, std::int64_t first) {
    return view(memory, {2, 20, 2, 16}, {next, 96, 16, 1}, first);
  };
  check(shape, {batch(2000, 0), batch(0, 32), batch(1920, 64)});
}

TEST_P(TensorCoreAttention, KeepsOneSequencesNanFromTheOthers) {
  const Shape shape{kF16, {5, 3, 5}, {5, 3, 5}};
  const Inputs inputs = inputs_for(shape);
  for (const int i : {1, 2}) {
    copy_elements(from_doubles(kF16, {1, 1, 16}, {NAN}), rows_of(inputs[i], 5, 6));
  }
  check(shape, inputs);
}

TEST_P(TensorCoreAttention, ReportsBadOffsets) {
  for (const Integers& bad : {Integers{0, 1 << 30, 80}, {-5, 10, 80}, {0, 70, 10}, {0, -9, 80}}) {
    for (const auto& [input, name] : {std::pair(3, "'offsets'"), {4, "'kv_offsets'"}}) {
      Inputs inputs = inputs_for({kF16, {70, 10}, {70, 10}});
      inputs[input] = list(bad);
      EXPECT_TRUE(
          throws_error([&] { run_on(context(false), *make_operation(AttentionParam{}), inputs); },
                       {"Attention", name}, ErrorCode::kOutOfRange));
    }
  }
}

TEST_P(TensorCoreAttention, LeavesF32ToTheGeneratedKernelWithoutFastMath) {
  const Shape shape{kF32, {20, 7}, {70, 7}, 2, 1, 16, true};
  const Inputs in = inputs_for(shape);
  const auto [outputs, plan] =
      run_on(context(false), *make_operation(AttentionParam{.causal = true}), in);
  EXPECT_TRUE(contains(plan.explain(), {"not on tensor cores: f32 needs fast_math"}));
  EXPECT_TRUE(near(outputs[0],
                   attend(shape, to_doubles(in[0]), to_doubles(in[1]), to_doubles(in[2])), 1e-5));
}

INSTANTIATE_TEST_SUITE_P(Cuda, TensorCoreAttention, either_gpu(),
                         testing::PrintToStringParamName());

}  // namespace
}  // namespace atb::test::cuda
