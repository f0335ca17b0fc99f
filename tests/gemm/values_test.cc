// Float values that are hard on kernels: for 16-bit sums, for scales, and those that are not
// finite.
#include <algorithm>
#include <cmath>

#include "atb/infer_op_params.h"
#include "atb/pack_weight.h"
#include "atb/registry.h"
#include "gemm/table.h"
#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

using enum DataType;

TEST(QuantizedGemm, NoSumOverflowsWhenSignsLineUp) {
  for (const std::int64_t depth : {16, 67, 300}) {
    const Tensor rows = hostile_rows(depth);
    for (const Layout layout : kQuantizedLayouts) {
      expect_right_with_each_kernel(product_of(rows, pack_weight(rows, layout)));
    }
  }
}

TEST(QuantizedGemm, ScalesFollowRowsOfAnyMagnitude) {
  const auto scaled = [](const Tensor& x, const Integers& exponents) {
    Doubles values = to_doubles(x);
    for (std::size_t i = 0; i < values.size(); ++i) {
      values[i] = std::ldexp(values[i], static_cast<int>(exponents[i / 67 % exponents.size()]));
    }
    return from_doubles(kF32, x.shape(), values);
  };
  const Tensor a = random_tensor(kF32, {7, 67}, 1);
  const Tensor b = random_tensor(kF32, {19, 67}, 2);
  const Integers wide = {-90, 0, 100, -30, 50};
  const Integers narrow = {-10, 0, 10};
  for (const Layout layout : kQuantizedLayouts) {
    expect_right_with_each_kernel(
        product_of(scaled(a, wide), pack_weight(scaled(b, narrow), layout)));
    expect_right_with_each_kernel(
        product_of(scaled(a, narrow), pack_weight(scaled(b, wide), layout)));
  }
}

TEST(FloatGemm, ANanOrInfinityInARowReachesAllOfThatRowAndNoOther) {
  constexpr std::int64_t kRows = 10;
  constexpr std::int64_t kDepth = 195;  // Two spans side by side, one alone, and a tail.
  const Context context({.threads = 1});
  for (const gemm::MicroKernel& kernel : gemm::table()) {
    if (kernel.weights == WeightKind::kBytes) continue;
    Trial trial = plain_trial(kernel.weights, {kRows, 35, kDepth}, 1);
    trial.param = {.fast_math = is_fast_math(kernel), .kernel = gemm::name_of(kernel)};
    SCOPED_TRACE(trial.param.kernel);
    const Tensor clean = result_of(trial, context);

    const std::span<float> a = trial.tensors.a.values<float>();
    a[1 * kDepth] = NAN;
    a[3 * kDepth + 104] = INFINITY;
    a[5 * kDepth + kDepth - 1] = -INFINITY;
    a[7 * kDepth + 140] = -NAN;
    a[9 * kDepth + 70] = std::nanf("0x1234ff");
    const Tensor d = result_of(trial, context);
    for (std::int64_t row = 0; row < kRows; row += 2) {
      EXPECT_TRUE(same_bits(rows_of(d, row, row + 1), rows_of(clean, row, row + 1))) << row;
      EXPECT_TRUE(std::ranges::none_of(to_doubles(rows_of(d, row + 1, row + 2)), [](double x) {
        return std::isfinite(x);
      })) << row + 1;
    }
  }
}

TEST(FloatGemm, FastMathRoundsToBf16OnlyWhereTheInstructionSetHasIt) {
  for (const Context& context : contexts_per_isa()) {
    for (const WeightKind kind : kWeightKinds) {
      const bool rounds = context.isa().ends_with("bf16") && kind <= WeightKind::kBf16;
      for (const std::int64_t m : {1, 40}) {
        Trial trial = plain_trial(kind, {m, 35, 67}, 1);
        SCOPED_TRACE(describe(trial) + " on " + std::string(context.isa()));
        const Tensor precise = result_of(trial, context);
        EXPECT_TRUE(matches(precise, expected_of(trial)));
        trial.param.fast_math = true;
        const Tensor fast = result_of(trial, context);
        EXPECT_TRUE(rounds ? matches(fast, expected_of(trial, true)) : same_bits(fast, precise));
        Gemm gemm;
        gemm.configure(trial.param, trial.tensors, context);
        EXPECT_TRUE(contains(gemm.explain(), {rounds ? "fast_math allows it" : "has no effect"}));
      }
    }
  }
}

TEST(FloatGemm, AContextsFastMathRoundsOnlyTheRowsOfABf16Weight) {
  const auto linear = make_operation(LinearParam{});
  for (const std::string& isa : supported_isas()) {
    const Context precise({.threads = 1, .isa = isa});
    const Context fast({.threads = 1, .isa = isa, .fast_math = true});
    for (const DataType type : {kF32, kF16, kBf16}) {
      const Tensor dense = random_tensor(type, {35, 67}, 1);
      for (const Tensor& weight : {dense, pack_weight(dense), pack_weight(dense, Layout::kInt8)}) {
        const Tensor x = random_tensor(kF32, {7, 67}, 2);
        const Tensor y = linear->run({x, weight}, fast)[0];
        const bool rounds =
            isa.ends_with("bf16") && type == kBf16 && weight.layout() != Layout::kInt8;
        SCOPED_TRACE(describe(product_of(x, weight)) + " on " + isa);
        EXPECT_NE(static_cast<bool>(same_bits(y, linear->run({x, weight}, precise)[0])), rounds);
        if (rounds) {
          EXPECT_TRUE(matches(y, expected_of(product_of(x, pack_weight(dense)), true)));
        }
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
