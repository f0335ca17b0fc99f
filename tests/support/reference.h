// What the references of operators and of GEMM share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <limits>
#include <vector>

#include "atb/infer_op_params.h"
#include "tests/support/tensors.h"

namespace atb::test {

inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
inline constexpr double kInf = std::numeric_limits<double>::infinity();
/// The most that one rounding to f32 changes a value, relative to it.
inline constexpr double kRounding = 0x1p-24;
/// The same for exp, log, tanh and their kin: four units in the last place.
inline constexpr double kFunctionError = 8 * kRounding;
/// A function's result may underflow to zero below this.
inline constexpr double kTiny = 2e-38;

/// A true value, and how far computing it in f32 may stray.
struct Estimate {
  double value = 0;
  double error = 0;
};

/// What an output must hold: `exact` if it is defined, or else `values` within `tolerances`.
struct Expected {
  TensorDesc desc{};
  Tensor exact{};
  Doubles values{};
  Doubles tolerances{};
};

using Inputs = std::vector<Tensor>;
using Outputs = std::vector<Expected>;

Expected exactly(const Tensor& tensor);
/// Adds one rounding to `type` to each estimate's error.
Expected within(DataType type, const Dims& shape, const std::vector<Estimate>& estimates);

/// The error of an f32 sum of `count` terms whose absolute values add up to `magnitude`. The worst
/// case grows with the count and would hide a lost term in a long sum. Roundings of random terms
/// mostly cancel, so this grows with its root.
double sum_error(std::int64_t count, double magnitude);

/// The formulas of atb::Activation.
Estimate activate(Activation activation, const Estimate& x);

/// As std::max and std::min, but NaN if either is.
double max_or_nan(double a, double b);
double min_or_nan(double a, double b);

/// A negative index counts back from `size`.
std::int64_t from_end(std::int64_t index, std::size_t size);
/// shape[first], ..., shape[last − 1]
Dims part_of(const Dims& shape, std::size_t first, std::size_t last);
Dims row_major_strides(const Dims& shape);
/// The shape that two compatible shapes broadcast to.
Dims broadcast(const Dims& a, const Dims& b);
/// A tensor's elements repeated as `shape`, or `fallback` throughout if it is absent.
Doubles values_as(const Tensor& tensor, const Dims& shape, double fallback = 0);

/// The elements of a shape, grouped for an operator that works along some axes. Group g holds the
/// row-major positions starts[g] + members[i].
struct Groups {
  Integers starts;
  Integers members;
};
Groups groups_along(const Dims& shape, const Integers& axes);

}  // namespace atb::test
