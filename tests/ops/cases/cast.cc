#include <algorithm>
#include <bit>
#include <cmath>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

/// Towards zero and saturating, with NaN as 0.
std::int64_t saturate(DataType type, double value) {
  const bool is_unsigned = type == kU8 || type == kU16 || type == kU32;
  const int bits = 8 * static_cast<int>(size_of(type)) - (is_unsigned ? 0 : 1);
  const std::int64_t highest = INT64_MAX >> (63 - bits);
  if (std::isnan(value)) return 0;
  if (value >= std::ldexp(1.0, bits)) return highest;
  const std::int64_t lowest = is_unsigned ? 0 : -highest - 1;
  return value <= static_cast<double>(lowest) ? lowest : static_cast<std::int64_t>(value);
}

/// A double that rounds to any narrower type as `value` does: bits that do not fit leave a trace in
/// the lowest that does, so no false tie arises.
double without_false_tie(std::int64_t value) {
  const auto bits = static_cast<std::uint64_t>(value);
  std::uint64_t size = value < 0 ? -bits : bits;
  constexpr std::uint64_t kLost = 0x7FF;
  if (std::bit_width(size) > 53 && (size & kLost) != 0) size = (size & ~kLost) | (kLost + 1);
  return value < 0 ? -static_cast<double>(size) : static_cast<double>(size);
}

Outputs cast(const CastParam& param, const Inputs& in) {
  const Tensor& x = in[0];
  Doubles values = to_doubles(x);
  if (is_real(param.to)) {
    if (x.dtype() == kI64 && param.to != kF64) {
      std::ranges::transform(to_integers(x), values.begin(), without_false_tie);
    }
    return {exactly(from_doubles(param.to, x.shape(), values))};
  }
  Integers y = is_real(x.dtype()) ? Integers(values.size()) : to_integers(x);
  for (std::size_t i = 0; i < y.size(); ++i) {
    if (param.to == kBool) {
      y[i] = values[i] != 0 ? 1 : 0;
    } else if (is_real(x.dtype())) {
      y[i] = saturate(param.to, values[i]);
    }
  }
  return {exactly(from_integers(param.to, x.shape(), y))};
}

/// The limits of every type, the ties between every real type's values, and their neighbours.
Tensor edges(DataType type) {
  if (!is_real(type)) {
    Integers values = {0, 1, -1, 65504, 65519, 65520, INT64_MAX, INT64_MIN};
    for (const int power : {7, 8, 15, 16, 30, 31, 32, 62}) {
      for (const int precision : {8, 11, 24, 53, 63}) {
        const std::int64_t base = std::int64_t{1} << power;
        for (const int nudge : {-1, 0, 1}) {
          values.push_back(base + (base >> precision) + nudge);
          values.push_back(-values.back());
        }
      }
    }
    return list(values, type);
  }
  Doubles values = {kNan, kInf, -kInf, 0, -0.0, 0.5, -0.99, 2.5, 65519, 65520, 3.4e38, 1e300};
  for (const int power : {-150, -134, -25, -14, 0, 7, 8, 15, 16, 31, 32, 63}) {
    for (const double tie : {1.0, 1 + 0x1p-8, 1 + 0x3p-8, 1 + 0x1p-11, 1 + 0x3p-11, 1 + 0x1p-24}) {
      for (const double nudge : {-0x1p-24, -0x1p-40, 0.0, 0x1p-40, 0x1p-23}) {
        values.push_back(std::ldexp(tie + nudge, power));
        values.push_back(-values.back());
      }
    }
  }
  return from_doubles(type, {static_cast<std::int64_t>(values.size())}, values);
}

void fill(Table& t) {
  for (const DataType from : kAllTypes) {
    const Tensor at_edges = edges(from);
    for (const DataType to : kAllTypes) {
      t.add(cast, {to}, {at_edges});
      t.add(cast, {to}, {t.bits(from, {3, 67})});
    }
  }
  t.add(cast, {kI32}, {t.random({})});
  t.add(cast, {kF16}, {t.random({0, 3})});
  t.add(cast, {kBf16}, {t.bits(kF32, {70001})});
  // Every 16-bit pattern.
  Integers patterns(65536);
  for (std::int64_t i = 0; i < 65536; ++i) patterns[i] = i;
  for (const DataType from : {kF16, kBf16}) t.add(cast, {kF32}, {list(patterns, from)});

  t.refuse(CastParam{kNone}, {t.random({2})}, {"to", "f32"});
  t.refuse(CastParam{}, {Tensor()}, {"'x'"});
}

const Family kFamily("cast", fill);

}  // namespace
}  // namespace atb::test
