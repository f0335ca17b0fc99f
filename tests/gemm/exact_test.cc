// Products of u8 and i8 at the ends of their ranges, with every row of the table.
#include <cmath>

#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

using enum DataType;

/// Every kernel gives these values, repeated to fill d.
void expect_result(const Trial& trial, const Integers& values) {
  const Tensor& d = trial.tensors.d;
  EXPECT_TRUE(same_bits(expected_of(trial).exact, from_integers(d.dtype(), d.shape(), values)));
  expect_right_with_each_kernel(trial);
}

Integers ends_of(DataType type) { return type == kU8 ? Integers{0, 255} : Integers{-128, 127}; }

TEST(ExactGemm, DoesNotSaturateIn16Bits) {
  expect_result(product_of(from_integers(kU8, {7, 64}, {250}), from_integers(kI8, {67, 64}, {120})),
                {1920000});
  expect_result(product_of(from_integers(kI8, {7, 64}, {127}), from_integers(kI8, {67, 64}, {127})),
                {1032256});
}

TEST(ExactGemm, TakesZeroPointsPerRowAndColumn) {
  expect_result({.tensors = {.a = from_integers(kU8, {2, 2}, {0, 255, 7, 9}),
                             .b = from_integers(kI8, {2, 2}, {127, -128, 1, 2}),
                             .d = Tensor::zeros(kI32, {2, 2}),
                             .a_zero_point = from_integers(kU8, {2}, {200, 3}),
                             .b_zero_point = from_integers(kI8, {2}, {-5, 100})}},
                {-26070, 40210, 564, -1500});
}

/// Rows that are all one end of the type's range or all the other, in turn.
Tensor extreme_rows(DataType type, std::int64_t rows, std::int64_t depth) {
  return view(from_integers(type, {rows}, ends_of(type)), {rows, depth}, {1, 0});
}

/// Each end of a meets each end of b, and zero points lie at the other end.
Trial extreme_trial(DataType a, bool a_zero, DataType b, bool b_zero, DataType d, std::int64_t k) {
  Trial trial = product_of(extreme_rows(a, 2, k), extreme_rows(b, 2, k));
  const auto opposite = [](DataType type) {
    return from_integers(type, {2}, {ends_of(type)[1], ends_of(type)[0]});
  };
  trial.tensors.d = Tensor::zeros(d, {2, 2});
  if (a_zero) trial.tensors.a_zero_point = opposite(a);
  if (b_zero) trial.tensors.b_zero_point = opposite(b);
  return trial;
}

TEST(ExactGemm, IsExactAtTheLargestKThatFitsAndRefusesTheNext) {
  struct Limit {
    DataType a;
    bool a_zero;
    DataType b;
    bool b_zero;
    DataType d;
    std::int64_t largest_product;
  };
  for (const auto& [a, a_zero, b, b_zero, d, largest_product] :
       std::vector<Limit>{{kU8, false, kU8, false, kU32, 255 * 255},
                          {kU8, false, kU8, false, kI32, 255 * 255},
                          {kI8, false, kI8, false, kI32, 128 * 128},
                          {kU8, false, kI8, false, kI32, 255 * 128},
                          {kI8, false, kU8, true, kI32, 128 * 255},
                          {kI8, true, kI8, false, kI32, 255 * 128},
                          {kI8, true, kI8, true, kI32, 255 * 255}}) {
    const std::int64_t k = (d == kU32 ? std::int64_t{UINT32_MAX} : INT32_MAX) / largest_product;
    const Trial fits = extreme_trial(a, a_zero, b, b_zero, d, k);
    expect_right_with_each_kernel(fits);
    std::int64_t reached = 0;
    for (const std::int64_t sum : to_integers(expected_of(fits).exact)) {
      reached = std::max(reached, std::abs(sum));
    }
    EXPECT_EQ(reached, k * largest_product);

    const Trial next = extreme_trial(a, a_zero, b, b_zero, d, k + 1);
    EXPECT_TRUE(throws_error([&] { result_of(next, Context({.threads = 1})); },
                             {"K = " + std::to_string(k + 1), std::to_string(k), "overflow"},
                             ErrorCode::kLimitExceeded));
  }
}

TEST(ExactGemm, IsExactOnAnyMixOfExtremes) {
  for (const DataType a : {kU8, kI8}) {
    for (const DataType b : {kU8, kI8}) {
      const auto mix = [](DataType type, const Dims& shape) {
        Integers values = to_integers(random_tensor(kBool, shape, shape[0]));
        for (std::int64_t& value : values) value = ends_of(type)[value];
        return from_integers(type, shape, values);
      };
      expect_right_with_each_kernel(product_of(mix(a, {13, 67}), mix(b, {35, 67})));
    }
  }
}

/// One row of 66 sums that repeat `sums`, to be scaled into a d of this type.
Trial requantizing(const Integers& sums, const Doubles& scales, DataType type, std::int64_t zero) {
  Trial trial = product_of(Tensor::zeros(kU8, {1, 1}), Tensor::zeros(kI8, {66, 1}));
  trial.tensors.bias = from_integers(kI32, {66}, sums);
  trial.tensors.scale = from_doubles(kF32, scales.size() == 1 ? Dims{} : Dims{66}, scales);
  trial.tensors.d = Tensor::zeros(type, {1, 66});
  trial.tensors.d_zero_point = from_integers(type, {}, {zero});
  return trial;
}

TEST(ExactGemm, RoundsTiesToEvenBeforeAddingTheZeroPoint) {
  const Integers sums = {1, 3, 5, -1, -3, 800};
  expect_result(requantizing(sums, {0.5}, kI8, 3), {3, 5, 5, 3, 1, 127});
  expect_result(requantizing(sums, {0.5}, kU8, 1), {1, 3, 3, 1, 0, 255});
  expect_result(requantizing({10}, {0.25, 0.75, -0.25}, kI8, -1), {1, 7, -3});
}

TEST(ExactGemm, SaturatesHoweverLargeTheScaledSum) {
  const Integers sums = {INT32_MAX, INT32_MIN, 0};
  for (const double scale : {1.0, 1e30}) {
    expect_result(requantizing(sums, {scale}, kI8, -7), {127, -128, -7});
    expect_result(requantizing(sums, {scale}, kU8, 200), {255, 0, 200});
  }
}

TEST(ExactGemm, ClampsToTheBoundsAndForReluToTheZeroPoint) {
  Trial trial = requantizing({-50, 2, 50}, {1}, kI8, 10);
  trial.param.min = -20;
  trial.param.max = 30;
  expect_result(trial, {-20, 12, 30});
  trial.param.activation = Activation::kRelu;
  expect_result(trial, {10, 12, 30});
  trial.param.min = 15;
  expect_result(trial, {15, 15, 30});
  trial.param.min = 0;
  trial.param.max = 5;
  expect_result(trial, {5});
}

}  // namespace
}  // namespace atb::test
