#include <algorithm>
#include <cmath>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

using enum ElementwiseOp;

constexpr std::array kArithmetic = {kAdd, kSub, kMul, kDiv, kMod, kPow, kMin, kMax};
constexpr std::array kComparisons = {kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual};
constexpr std::array kNumberFunctions = {kNeg, kAbs, kSign, kSquare};
constexpr std::array kFloatFunctions = {kFloor, kCeil, kRound, kReciprocal, kSqrt, kRsqrt, kExp,
                                        kLog,   kSin,  kCos,   kTanh,       kErf,  kIsNan, kIsInf};

template <class T>
bool compare(ElementwiseOp op, T a, T b) {
  if (op == kEqual) return a == b;
  if (op == kNotEqual) return a != b;
  if (op == kLess) return a < b;
  if (op == kLessEqual) return a <= b;
  return op == kGreater ? a > b : a >= b;
}

Estimate function_of(double value) { return {value, kFunctionError * std::abs(value) + kTiny}; }

Estimate real_result(ElementwiseOp op, double a, double b, double c) {
  // clang-format off
  switch (op) {
    case kAdd: return {a + b};
    case kSub: return {a - b};
    case kMul: return {a * b};
    case kDiv: return {a / b};
    case kMod: {
      const double rest = std::fmod(a, b);
      return {rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest};
    }
    case kPow: return function_of(std::pow(a, b));
    case kMin: return {min_or_nan(a, b)};
    case kMax: return {max_or_nan(a, b)};
    case kWhere: return {a != 0 ? b : c};
    case kClip: return {min_or_nan(max_or_nan(a, b), c)};
    case kNeg: return {-a};
    case kAbs: return {std::abs(a)};
    case kSign: return {a == 0 || std::isnan(a) ? a : std::copysign(1.0, a)};
    case kSquare: return {a * a};
    case kFloor: return {std::floor(a)};
    case kCeil: return {std::ceil(a)};
    case kRound: return {std::nearbyint(a)};
    case kReciprocal: return {1 / a};
    case kSqrt: return {std::sqrt(a)};
    case kRsqrt: return function_of(1 / std::sqrt(a));
    case kExp: return function_of(std::exp(a));
    case kLog: return function_of(std::log(a));
    case kSin: return function_of(std::sin(a));
    case kCos: return function_of(std::cos(a));
    case kTanh: return function_of(std::tanh(a));
    case kErf: return function_of(std::erf(a));
    case kIsNan: return {std::isnan(a) ? 1.0 : 0.0};
    case kIsInf: return {std::isinf(a) ? 1.0 : 0.0};
    default: return {compare(op, a, b) ? 1.0 : 0.0};
  }
  // clang-format on
}

std::uint64_t power(std::int64_t a, std::int64_t b) {
  if (b < 0 && a != 1 && a != -1) return 0;
  std::uint64_t result = 1;
  for (int bit = 63; bit >= 0; --bit) {
    result *= result;
    if (((b >> bit) & 1) != 0) result *= static_cast<std::uint64_t>(a);
  }
  return result;
}

/// Modulo 2^64; storing it in the output's type wraps it further.
std::uint64_t integer_result(ElementwiseOp op, std::int64_t a, std::int64_t b, std::int64_t c) {
  const auto ua = static_cast<std::uint64_t>(a);
  const auto ub = static_cast<std::uint64_t>(b);
  // clang-format off
  switch (op) {
    case kAdd: return ua + ub;
    case kSub: return ua - ub;
    case kMul: return ua * ub;
    case kDiv: return b == 0 || b == -1 ? ua * ub : static_cast<std::uint64_t>(a / b);
    case kMod: {
      const std::int64_t rest = b == 0 || b == -1 ? 0 : a % b;
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case kPow: return power(a, b);
    case kMin: return std::min(a, b);
    case kMax: return std::max(a, b);
    case kAnd: return ua & ub;
    case kOr: return ua | ub;
    case kXor: return ua ^ ub;
    case kNot: return ua ^ 1;
    case kWhere: return a != 0 ? b : c;
    case kClip: return std::min(std::max(a, b), c);
    case kNeg: return -ua;
    case kAbs: return a < 0 ? -ua : ua;
    case kSign: return std::clamp<std::int64_t>(a, -1, 1);
    case kSquare: return ua * ua;
    default: return compare(op, a, b) ? 1 : 0;
  }
  // clang-format on
}

Integers integers_as(const Tensor& tensor, const Dims& shape, std::int64_t fallback) {
  return tensor.defined() ? to_integers(broadcast_to(tensor, shape))
                          : Integers(count_of(shape), fallback);
}

Outputs elementwise(const ElementwiseParam& param, const Inputs& in) {
  const ElementwiseOp op = param.op;
  const Dims shape = broadcast(broadcast(in[0].shape(), in[1].shape()), in[2].shape());
  const DataType type = in[op == kWhere ? 1 : 0].dtype();
  const bool gives_bool = std::ranges::count(kComparisons, op) != 0 || op == kIsNan || op == kIsInf;
  const DataType result_type = gives_bool ? kBool : type;
  if (is_real(type)) {
    const Doubles a = values_as(in[0], shape);
    const Doubles b = values_as(in[1], shape, -kInf);
    const Doubles c = values_as(in[2], shape, kInf);
    std::vector<Estimate> y;
    Doubles flags;
    for (std::size_t i = 0; i < a.size(); ++i) {
      y.push_back(real_result(op, a[i], b[i], c[i]));
      flags.push_back(y.back().value);
    }
    return {gives_bool ? exactly(from_doubles(kBool, shape, flags)) : within(type, shape, y)};
  }
  Integers a = integers_as(in[0], shape, 0);
  const Integers b = integers_as(in[1], shape, INT64_MIN);
  const Integers c = integers_as(in[2], shape, INT64_MAX);
  for (std::size_t i = 0; i < a.size(); ++i) {
    a[i] = static_cast<std::int64_t>(integer_result(op, a[i], b[i], c[i]));
  }
  return {exactly(from_integers(result_type, shape, a))};
}

/// 67 values of a type, among them all at which a function is likely to go wrong.
Tensor awkward(Table& t, DataType type) {
  if (is_real(type)) {
    Doubles values = {kNan, kInf, -kInf, 0,     -0.0,    1,          -1,         0.5,
                      -0.5, 1.5,  2.5,   -2.5,  2,       -2,         3,          -3,
                      88.5, -87,  -100,  1e-3,  1e-8,    1e-40,      6e-8,       1e4,
                      1e9,  3e38, -3e38, 65504, 8388609, 0.49999997, 3.14159265, 1.57079633};
    for (const double each : to_doubles(t.random(kF32, {35}, -6, 6))) values.push_back(each);
    return from_doubles(type, {67}, values);
  }
  if (type == kBool) return t.bits(kBool, {67});
  const std::int64_t lowest = INT64_MIN >> (64 - 8 * size_of(type));
  Integers values = {0, 1, -1, 2, -2, 3, -3, 7, -7, 63, 64, lowest, lowest + 1, ~lowest};
  for (const std::int64_t each : to_integers(t.bits(type, {53}))) values.push_back(each);
  return from_integers(type, {67}, values);
}

void add_every_op_and_type(Table& t) {
  for (const DataType type : kAllTypes) {
    if (type == kF64) continue;
    // A column against a row pairs each value with each.
    const Tensor row = awkward(t, type);
    const Tensor column = view(row, {67, 1}, {1, 1});
    for (const ElementwiseOp op : kComparisons) t.add(elementwise, {op}, {column, row});
    t.add(elementwise, {kWhere}, {t.bits(kBool, {67, 67}), column, row});
    if (type == kBool) {
      for (const ElementwiseOp op : {kAnd, kOr, kXor}) t.add(elementwise, {op}, {column, row});
      t.add(elementwise, {kNot}, {row});
      continue;
    }
    for (const ElementwiseOp op : kArithmetic) t.add(elementwise, {op}, {column, row});
    for (const ElementwiseOp op : kNumberFunctions) t.add(elementwise, {op}, {row});
    t.add(elementwise, {kClip}, {t.random(type, {67, 67}, -4, 4), column, row});
    t.add(elementwise, {kClip}, {row, t.random(type, {})});
    t.add(elementwise, {kClip}, {row, Tensor(), t.random(type, {1})});
    t.add(elementwise, {kClip}, {row});
    if (!is_real(type)) continue;
    for (const ElementwiseOp op : kFloatFunctions) t.add(elementwise, {op}, {row});
  }
  for (const ElementwiseOp op : kFloatFunctions) {
    t.add(elementwise, {op}, {t.random(kF32, {1031}, -12, 12)});
    t.add(elementwise, {op}, {t.bits(kF32, {1031})});
  }
}

void add_broadcasts(Table& t) {
  const std::vector<std::array<Dims, 2>> pairs = {
      {{{}, {}}},
      {{{67}, {67}}},
      {{{}, {3, 67}}},
      {{{5, 1}, {}}},
      {{{2, 3, 5}, {5}}},
      {{{2, 1, 5}, {3, 1}}},
      {{{4, 3, 1}, {4, 3, 2}}},
      {{{2, 1, 2, 1, 2, 1, 2, 1}, {1, 2, 1, 2, 1, 2, 1, 3}}},
      {{{0}, {1}}},
      {{{3, 0, 2}, {3, 1, 1}}},
      {{{3, 1100}, {3, 1}}},
  };
  for (const auto& [a, b] : pairs) {
    for (const DataType type : {kF32, kF16, kI32}) {
      t.add(elementwise, {kSub}, {t.random(type, a), t.random(type, b)});
    }
    t.add(elementwise, {kLess}, {t.random(a), t.random(b)});
    t.add(elementwise, {kWhere}, {t.bits(kBool, b), t.random(a), t.random({})});
  }
  t.add(elementwise, {kMul}, {broadcast_to(t.random({7, 1}), {7, 67}), t.random({7, 67})});
  t.add(elementwise, {kExp}, {broadcast_to(t.random({}), {3, 67})});
  // Enough for several threads.
  t.add(elementwise, {kAdd}, {t.random({70001}), t.random({70001})});
  t.add(elementwise, {kMul}, {t.random(kBf16, {211, 331}), t.random(kBf16, {331})});
  t.add(elementwise, {kMax}, {t.bits(kI16, {23333, 3}), t.bits(kI16, {23333, 1})});
}

void fill(Table& t) {
  add_every_op_and_type(t);
  add_broadcasts(t);

  using P = ElementwiseParam;
  const Tensor x = t.random({2, 3});
  const Tensor flags = t.bits(kBool, {2, 3});
  t.refuse(P{kAdd}, {x, t.random({4})}, {"[2, 3]", "[4]", "broadcast"});
  t.refuse(P{kAdd}, {x, t.random(kF16, {2, 3})}, {"f32", "f16"});
  t.refuse(P{kAdd}, {flags, flags}, {"bool"});
  t.refuse(P{kAdd}, {t.random(kF64, {2}), t.random(kF64, {2})}, {"f64"});
  t.refuse(P{kAdd}, {x}, {"2"});
  t.refuse(P{kAdd}, {x, x, x}, {"2"});
  t.refuse(P{kAdd}, {Tensor(), x}, {"'a'"});
  t.refuse(P{kNeg}, {x, x}, {"1"});
  t.refuse(P{kAnd}, {x, x}, {"f32", "bool"});
  t.refuse(P{kExp}, {t.random(kI32, {2})}, {"i32"});
  t.refuse(P{kWhere}, {x, x, x}, {"f32", "bool"});
  t.refuse(P{kWhere}, {flags, x, t.random(kI32, {})}, {"f32", "i32"});
  t.refuse(P{static_cast<ElementwiseOp>(200)}, {x, x}, {"op", "200"});
}

const Family kFamily("elementwise", fill);

}  // namespace
}  // namespace atb::test
