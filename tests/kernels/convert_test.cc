#include "kernels/convert.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "tests/kernels/isas.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using enum DataType;
constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr DataType kTypes[] = {kBool, kU8,  kI8,  kU16,  kI16, kU32,
                               kI32,  kI64, kF16, kBf16, kF32, kF64};

kernels::Tile tile_of(const Tensor& tensor) {
  const auto bytes = static_cast<std::int64_t>(size_of(tensor.dtype()));
  return {static_cast<std::byte*>(tensor.data()), tensor.strides()[0] * bytes};
}

/// For one row, or a matrix with adjacent columns.
Tensor convert(core::Isa isa, const Tensor& from, DataType type) {
  Tensor to = poisoned({type, from.shape()}, Striding::kPaddedRows);
  kernels::convert_kernel(isa, from.dtype(), type)(
      {tile_of(from).data, tile_of(from).row_bytes}, tile_of(to),
      from.rank() == 2 ? from.shape()[0] : 1, from.shape().back());
  EXPECT_TRUE(gaps_untouched(to));
  return to;
}

Tensor list(DataType type, const Doubles& values) {
  return from_doubles(type, {std::ssize(values)}, values);
}

Tensor every_value(DataType half) {
  const Tensor values = Tensor::empty(half, {65536});
  auto* bits = static_cast<std::uint16_t*>(values.data());
  std::iota(bits, bits + 65536, std::uint16_t{0});
  return values;
}

/// Each value of a 16-bit type, each tie between two, and the values of `wide` next to each tie.
Doubles rounding_cases(DataType half, DataType wide) {
  Doubles cases;
  for (const double value : to_doubles(every_value(half))) {
    cases.push_back(value);
    if (!std::isfinite(value)) continue;
    const double tie = value + std::copysign(spacing(half, value) / 2, value);
    cases.insert(cases.end(), {tie, tie - spacing(wide, tie), tie + spacing(wide, tie)});
  }
  return cases;
}

/// The rules of CastParam, for values that a double holds exactly.
Tensor reference(const Tensor& from, DataType to) {
  const Doubles values = to_doubles(from);
  if (is_real(to)) return from_doubles(to, from.shape(), values);
  if (to != kBool && !is_real(from.dtype()))
    return from_integers(to, from.shape(), to_integers(from));
  const bool is_signed = to == kI8 || to == kI16 || to == kI32 || to == kI64;
  const std::int64_t most =
      std::numeric_limits<std::int64_t>::max() >> (64 - 8 * size_of(to) - (is_signed ? 0 : 1));
  const std::int64_t least = is_signed ? -most - 1 : 0;
  Integers integers;
  for (const double value : values) {
    if (to == kBool) {
      integers.push_back(value != 0 ? 1 : 0);
    } else if (std::isnan(value)) {
      integers.push_back(0);
    } else if (std::abs(value) >= 0x1p63) {
      integers.push_back(value < 0 ? least : most);
    } else {
      integers.push_back(std::clamp(static_cast<std::int64_t>(value), least, most));
    }
  }
  return from_integers(to, from.shape(), integers);
}

TEST(Convert, WidensEvery16BitFloatExactly) {
  for (const DataType half : {kF16, kBf16}) {
    const Tensor x = every_value(half);
    const Tensor expected = reference(x, kF32);
    for (const core::Isa isa : host_isas()) EXPECT_TRUE(same_bits(convert(isa, x, kF32), expected));
  }
}

TEST(Convert, RoundsOnceToNearestEvenAroundEveryTie) {
  for (const DataType half : {kF16, kBf16}) {
    for (const DataType wide : {kF32, kF64}) {
      const Tensor x = list(wide, rounding_cases(half, wide));
      const Tensor expected = reference(x, half);
      for (const core::Isa isa : host_isas()) {
        EXPECT_TRUE(same_bits(convert(isa, x, half), expected)) << to_string(isa);
      }
    }
  }
}

TEST(Convert, RoundsWideIntegersOnce) {
  // Each is one more than a tie of bf16. By way of f32 or f64 it would become the tie.
  constexpr std::int64_t kLong = (std::int64_t{257} << 52) + 1;
  for (const core::Isa isa : host_isas()) {
    EXPECT_EQ(to_doubles(convert(isa, from_integers(kI64, {3}, {kLong, -kLong, kLong - 1}), kBf16)),
              (Doubles{258 * 0x1p52, -258 * 0x1p52, 256 * 0x1p52}));
    EXPECT_EQ(to_doubles(convert(isa, from_integers(kI32, {1}, {(257 << 22) + 1}), kBf16)),
              Doubles{258 * 0x1p22});
    EXPECT_EQ(to_doubles(convert(
                  isa, from_integers(kI64, {1}, {(std::int64_t{0x1000001} << 36) + 1}), kF32)),
              Doubles{0x1000002 * 0x1p36});
  }
}

TEST(Convert, KeepsNanWhoseOnlyPayloadIsInTheDroppedBits) {
  std::uint32_t bits[] = {0x7F800001, 0xFF800001, 0x7FFFFFFF, 0xFFFFFFFF};
  for (const core::Isa isa : host_isas()) {
    for (const DataType half : {kF16, kBf16}) {
      EXPECT_TRUE(
          same_bits(convert(isa, Tensor(kF32, {4}, bits), half), from_doubles(half, {4}, {kNan})));
    }
  }
}

TEST(Convert, FollowsTheRulesForEveryPairOfTypes) {
  const Doubles edges{0,     -0.0,    0.9,    -0.9,   1.5,     127.5,  -128.5, 255.5,
                      256,   65535.5, 65520,  0x1p31, -0x1p31, 0x1p32, 0x1p63, -0x1p63,
                      1e300, -1e300,  1e-300, kInf,   -kInf,   kNan};
  for (const DataType from : kTypes) {
    std::vector<Tensor> inputs{restrided(from == kI64
                                             ? random_tensor(from, {3, 259}, 1, -1e15, 1e15)
                                             : random_bits(from, {3, 259}, 1),
                                         Striding::kPaddedRows)};
    if (is_real(from)) inputs.push_back(restrided(from_doubles(from, {67}, edges)));
    for (const Tensor& x : inputs) {
      for (const DataType to : kTypes) {
        const Tensor expected = reference(x, to);
        for (const core::Isa isa : host_isas()) {
          EXPECT_TRUE(same_bits(convert(isa, x, to), expected))
              << to_string(from) << " to " << to_string(to) << " on " << to_string(isa);
        }
      }
    }
  }
}

TEST(Convert, WorksInPlaceBetweenTypesOfOneSize) {
  for (const core::Isa isa : host_isas()) {
    for (const DataType from : kTypes) {
      for (const DataType to : kTypes) {
        if (size_of(from) != size_of(to)) continue;
        const Tensor x = random_bits(from, {301}, 2);
        const Tensor expected = convert(isa, x, to);
        kernels::convert_kernel(isa, from, to)({tile_of(x).data, 0}, tile_of(x), 1, 301);
        EXPECT_TRUE(same_bits(Tensor(to, {301}, x.data()), expected));
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
