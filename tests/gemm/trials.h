// Problems for the public Gemm, their results by plain loops, and a watchful way to run them.
#pragma once

#include <gtest/gtest.h>

#include <array>
#include <cstdint>
#include <string>
#include <vector>

#include "atb/gemm.h"
#include "core/packed_format.h"
#include "kernels/gemm.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"
#include "tests/support/packed.h"

namespace atb::test {

using core::WeightKind;

inline constexpr std::array kWeightKinds = {
    WeightKind::kF32,  WeightKind::kF16,        WeightKind::kBf16,      WeightKind::kBytes,
    WeightKind::kInt8, WeightKind::kInt8Groups, WeightKind::kInt4Groups};

/// For the names of tests.
std::string kind_name(const testing::TestParamInfo<WeightKind>& kind);

struct Sizes {
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  /// The axes of a and d before M: none, [batch] or [multi, batch].
  Dims leading{};
};

struct Trial {
  GemmParam param{};
  /// d holds what `accumulate` adds to, and is never written.
  GemmTensors tensors{};
  /// a is from lossless_rows, so quantising it is no excuse for an error.
  bool lossless = false;
};

/// a [M, K] times a weight [N, K], into f32 or i32.
Trial product_of(const Tensor& a, const Tensor& weight);
/// Random operands with a packed b, a bias, and a d of f32 or i32.
Trial plain_trial(WeightKind kind, const Sizes& sizes, std::uint64_t seed);
/// With every type, option and optional tensor chosen by the seed too.
Trial random_trial(WeightKind kind, const Sizes& sizes, std::uint64_t seed);

/// f32 rows that drive sums of products with each other as high as they can go: constants,
/// repeating signs, a few equal peaks among zeros, and outliers.
Tensor hostile_rows(std::int64_t depth);

std::string describe(const Trial& trial);

/// With `in_bf16`, a and b are rounded as for fast math.
Expected expected_of(const Trial& trial, bool in_bf16 = false);
testing::AssertionResult matches(const Tensor& actual, const Expected& expected);

/// The d that Gemm gives with all its memory against guard pages. Adds a failure to the running
/// test if `run` allocates or writes between the elements of d.
Tensor result_of(const Trial& trial, const Context& context, const Arrangement& arrangement = {});

bool is_fast_math(const kernels::MicroKernel& kernel);

/// Runs the trial with each row of the table that is for its weights, forced by name, and expects
/// the result of the plain loops.
void expect_right_with_each_kernel(Trial trial, const Arrangement& arrangement = {},
                                   int threads = 1);

}  // namespace atb::test
