#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace atb::test {
namespace {

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

/// x times a gate in [0, 1]. At −∞ this is the limit, 0.
Estimate gated(double x, double gate) {
  return {gate == 0 ? 0 : x * gate, std::isinf(x) ? 0 : kFunctionError * std::abs(x) + kTiny};
}

Estimate activate_exact(Activation activation, double x) {
  switch (activation) {
    case Activation::kNone:
      return {x};
    case Activation::kRelu:
      return {max_or_nan(x, 0)};
    case Activation::kGelu:
      return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2);
    case Activation::kGeluTanh:
      return gated(
          x, (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2);
    case Activation::kGeluQuick:
      return gated(x, sigmoid(1.702 * x));
    case Activation::kSilu:
      return gated(x, sigmoid(x));
    case Activation::kSigmoid:
      return {sigmoid(x), kFunctionError * sigmoid(x) + kTiny};
    case Activation::kTanh:
      return {std::tanh(x), kFunctionError * std::abs(std::tanh(x))};
  }
  return {kNan};
}

}  // namespace

Expected exactly(const Tensor& tensor) {
  return {.desc = {tensor.dtype(), tensor.shape()}, .exact = tensor};
}

Expected within(DataType type, const Dims& shape, const std::vector<Estimate>& estimates) {
  Expected expected{.desc = {type, shape}};
  for (const auto& [value, error] : estimates) {
    const double rounded = round_to(type, value);
    expected.values.push_back(std::isinf(rounded) ? rounded : value);
    const double size = std::abs(value) + error;
    const double in_f32 = type == DataType::kF32 ? 0 : spacing(DataType::kF32, size) / 2;
    // An infinite operand makes the bound meaningless, and a finite result of one exact.
    expected.tolerances.push_back(std::isfinite(error) ? error + in_f32 + spacing(type, size) / 2
                                                       : 0);
  }
  return expected;
}

double sum_error(std::int64_t count, double magnitude) {
  return (2 * std::sqrt(static_cast<double>(count)) + 2) * kRounding * magnitude;
}

Estimate activate(Activation activation, const Estimate& x) {
  constexpr double kSteepestSlope = 1.2;
  Estimate y = activate_exact(activation, x.value);
  y.error += kSteepestSlope * x.error;
  return y;
}

double max_or_nan(double a, double b) { return std::isnan(b) ? b : std::max(a, b); }
double min_or_nan(double a, double b) { return std::isnan(b) ? b : std::min(a, b); }

std::int64_t from_end(std::int64_t index, std::size_t size) {
  return index < 0 ? index + static_cast<std::int64_t>(size) : index;
}

Dims part_of(const Dims& shape, std::size_t first, std::size_t last) {
  return Dims(std::span(shape.begin() + first, shape.begin() + last));
}

Dims row_major_strides(const Dims& shape) {
  Dims strides;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides.push_back(count_of(part_of(shape, axis + 1, shape.size())));
  }
  return strides;
}

Dims broadcast(const Dims& a, const Dims& b) {
  if (a.size() < b.size()) return broadcast(b, a);
  Dims shape = a;
  for (std::size_t axis = 0; axis < b.size(); ++axis) {
    if (b[axis] != 1) shape[a.size() - b.size() + axis] = b[axis];
  }
  return shape;
}

Doubles values_as(const Tensor& tensor, const Dims& shape, double fallback) {
  if (tensor.defined()) return to_doubles(broadcast_to(tensor, shape));
  Doubles values(count_of(shape), fallback);
  return values;
}

Groups groups_along(const Dims& shape, const Integers& axes) {
  if (shape.empty()) return {{0}, {0}};
  Dims across = shape;
  Dims along = shape;
  std::ranges::fill(along, 1);
  for (const std::int64_t each : axes) {
    const std::int64_t axis = from_end(each, shape.size());
    along[axis] = shape[axis];
    across[axis] = 1;
  }
  const Dims strides = row_major_strides(shape);
  return {element_offsets(across, strides), element_offsets(along, strides)};
}

}  // namespace atb::test
