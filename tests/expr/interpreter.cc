#include "tests/expr/interpreter.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "expr/op_table.h"
#include "tests/support/tensors.h"

namespace atb::test {
namespace {

using enum expr::Op;
using expr::Op;
/// Holds any product of two integers of a tensor's types.
using Wide = __int128;

/// A real is in `real`, and an integer or bool in `whole`.
struct Scalar {
  DataType type = DataType::kNone;
  double real = 0;
  Wide whole = 0;
};

Wide count_of_values(DataType type) { return Wide{1} << (8 * size_of(type)); }
Wide least_of(DataType type) {
  return to_string(type).starts_with('i') ? -count_of_values(type) / 2 : 0;
}

Scalar truth(bool value) { return {.type = DataType::kBool, .whole = value ? 1 : 0}; }

Scalar wrapped(DataType type, Wide value) {
  const Wide least = least_of(type);
  return {.type = type, .whole = ((value - least) & (count_of_values(type) - 1)) + least};
}

/// A double that rounds to any narrower type as `value` does.
double stand_in(Wide value) {
  const bool inexact = static_cast<Wide>(static_cast<double>(value)) != value;
  return static_cast<double>(inexact ? (value & ~Wide{0xFFF}) | 0x800 : value);
}

Scalar cast(const Scalar& x, DataType to) {
  if (to == DataType::kBool) return truth(is_real(x.type) ? x.real != 0 : x.whole != 0);
  if (is_real(x.type) && is_real(to)) return {.type = to, .real = round_to(to, x.real)};
  if (to == DataType::kF64) return {.type = to, .real = static_cast<double>(x.whole)};
  if (is_real(to)) return {.type = to, .real = round_to(to, stand_in(x.whole))};
  if (!is_real(x.type)) return wrapped(to, x.whole);
  const Wide whole = std::isnan(x.real) ? 0 : static_cast<Wide>(std::clamp(x.real, -1e20, 1e20));
  return wrapped(to, std::clamp(whole, least_of(to), least_of(to) + count_of_values(to) - 1));
}

Scalar constant(double value, DataType type) {
  if (!is_real(type)) return {.type = type, .whole = static_cast<Wide>(value)};
  return {.type = type, .real = type == DataType::kF64 ? value : static_cast<float>(value)};
}

Wide power(DataType type, Wide base, Wide exponent) {
  if (exponent == 0) return 1;
  if (exponent < 0) return base * base == 1 ? power(type, base, -exponent) : 0;
  const Wide root = power(type, base, exponent / 2);
  return wrapped(type, wrapped(type, root * root).whole * (exponent % 2 == 1 ? base : 1)).whole;
}

Wide integer_op(Op op, DataType type, Wide a, Wide b) {
  // clang-format off
  switch (op) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return b == 0 ? 0 : a / b;
    case kFloorDiv: return b == 0 ? 0 : (a - integer_op(kMod, type, a, b)) / b;
    case kMod: return b == 0 ? 0 : (a % b + b) % b;
    case kPow: return power(type, a, b);
    case kMin: case kAnd: return std::min(a, b);
    case kMax: case kOr: return std::max(a, b);
    case kXor: return a ^ b;
    case kNot: return 1 - a;
    case kNeg: return -a;
    case kAbs: return std::max(a, -a);
    case kSign: return std::clamp<Wide>(a, -1, 1);
    default: return a * a;
  }
  // clang-format on
}

float from_kernel(Op op, float x, core::Isa isa) {
  float y = 0;
  const kernels::ConstTile arg{reinterpret_cast<const std::byte*>(&x), 0};
  (kernels::float_kernels(isa).*expr::info_of(op).kernel)(
      &arg, {reinterpret_cast<std::byte*>(&y), 0}, 1, 1);
  return y;
}

float modulo(float a, float b) {
  const float remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0F, b);
  return std::signbit(remainder) != std::signbit(b) ? remainder + b : remainder;
}

float float_op(Op op, float a, float b, core::Isa isa) {
  constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
  const bool a_is_less = a < b || (a == b && std::signbit(a));
  // clang-format off
  switch (op) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kMod: return modulo(a, b);
    case kPow: return static_cast<float>(std::pow(double{a}, double{b}));
    case kMin: return std::isunordered(a, b) ? kNan : a_is_less ? a : b;
    case kMax: return std::isunordered(a, b) ? kNan : a_is_less ? b : a;
    case kNeg: return -a;
    case kAbs: return std::abs(a);
    case kSquare: return a * a;
    default: return from_kernel(op, a, isa);
  }
  // clang-format on
}

Scalar evaluate(const expr::Node& node, const Scalar& a, const Scalar& b, const Scalar& c,
                core::Isa isa) {
  const bool real = is_real(a.type);
  const bool less = real ? a.real < b.real : a.whole < b.whole;
  const bool greater = real ? a.real > b.real : a.whole > b.whole;
  const bool equal = real ? a.real == b.real : a.whole == b.whole;
  const auto bound = [&](Op op, const Scalar& x, const Scalar& limit) {
    return limit.type == DataType::kNone ? x : evaluate({.op = op}, x, limit, {}, isa);
  };
  // clang-format off
  switch (node.op) {
    case kCast: return cast(a, node.to);
    case kNarrow: return cast(a, a.type);
    case kEqual: return truth(equal);
    case kNotEqual: return truth(!equal);
    case kLess: return truth(less);
    case kLessEqual: return truth(less || equal);
    case kGreater: return truth(greater);
    case kGreaterEqual: return truth(greater || equal);
    case kIsNan: return truth(std::isnan(a.real));
    case kIsInf: return truth(std::isinf(a.real));
    case kWhere: return a.whole != 0 ? b : c;
    case kClip: return bound(kMin, bound(kMax, a, b), c);
    default: break;
  }
  // clang-format on
  if (!real) return wrapped(a.type, integer_op(node.op, a.type, a.whole, b.whole));
  const float second = expr::arity(node.op) > 1 ? static_cast<float>(b.real) : 0;
  return {.type = a.type, .real = float_op(node.op, static_cast<float>(a.real), second, isa)};
}

std::vector<Scalar> scalars_of(const Tensor& tensor, std::int64_t count) {
  if (!tensor.defined()) return std::vector<Scalar>(count);
  std::vector<Scalar> scalars;
  if (is_real(tensor.dtype())) {
    for (const double x : to_doubles(tensor))
      scalars.push_back({.type = tensor.dtype(), .real = x});
  } else {
    for (const Wide x : to_integers(tensor))
      scalars.push_back({.type = tensor.dtype(), .whole = x});
  }
  return scalars;
}

}  // namespace

Tensor interpret(const expr::Expr& expr, const std::vector<Tensor>& inputs, const Dims& shape,
                 core::Isa isa) {
  const std::int64_t count = count_of(shape);
  std::vector<std::vector<Scalar>> elements;
  elements.reserve(inputs.size());
  for (const Tensor& input : inputs) elements.push_back(scalars_of(input, count));

  std::vector<Scalar> values(expr.nodes().size());
  Doubles reals;
  Integers wholes;
  for (std::int64_t i = 0; i < count; ++i) {
    for (std::size_t id = 0; id < values.size(); ++id) {
      const expr::Node& node = expr.nodes()[id];
      const auto [a, b, c] = node.args;
      if (node.op == kConstant) {
        values[id] =
            constant(node.value, node.to != DataType::kNone ? node.to : values[node.like].type);
      } else {
        values[id] = node.op == kInput ? elements[node.input][i]
                                       : evaluate(node, values[a], values[b], values[c], isa);
      }
    }
    reals.push_back(values.back().real);
    wholes.push_back(static_cast<std::int64_t>(values.back().whole));
  }
  const DataType type = values.back().type;
  return is_real(type) ? from_doubles(type, shape, reals) : from_integers(type, shape, wholes);
}

}  // namespace atb::test
