#include "kernels/convert_scalar.h"

#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <type_traits>

#include "core/types.h"

namespace atb::kernels {
namespace {

template <class To, class From>
To cast(From x) {
  if constexpr (std::is_same_v<To, bool>) {
    return x != 0;
  } else if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To>) {
    using Limits = std::numeric_limits<To>;
    if (x <= static_cast<From>(Limits::min())) return Limits::min();
    if (x >= static_cast<From>(Limits::max())) return Limits::max();
    return std::isnan(x) ? To{0} : static_cast<To>(x);
  } else {
    return static_cast<To>(x);
  }
}

template <class From>
float round_to_odd(From x) {
  if constexpr (std::is_same_v<From, std::int64_t>) {
    // Where a double cannot hold x, one bit stands for all the low ones.
    constexpr std::int64_t kExact = std::int64_t{1} << 53;
    constexpr std::int64_t kLowBits = 0x7FF;
    if ((x > kExact || x < -kExact) && (x & kLowBits) != 0) x = (x & ~kLowBits) | (kLowBits + 1);
  }
  const auto exact = static_cast<double>(x);
  const auto nearest = static_cast<float>(exact);
  if (nearest == exact || std::isnan(exact)) return nearest;
  const std::uint32_t overshoot = std::abs(nearest) > std::abs(exact) ? 1 : 0;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(nearest) - overshoot) | 1U);
}

// Elements move by memcpy, since `from` and `to` may be the same memory as two types.
template <class From, class To, To (*kConvert)(From)>
void convert_each(ConstTile from, Tile to, std::int64_t rows, std::int64_t cols) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::byte* in = from.data + row * from.row_bytes;
    std::byte* out = to.data + row * to.row_bytes;
    for (std::int64_t col = 0; col < cols; ++col, in += sizeof(From), out += sizeof(To)) {
      std::conditional_t<std::is_same_v<From, bool>, std::uint8_t, From> x;
      std::memcpy(&x, in, sizeof x);
      const To y = kConvert(static_cast<From>(x));
      std::memcpy(out, &y, sizeof y);
    }
  }
}

template <class F>
ConvertKernel visit(DataType type, const F& f) {
  if (type == DataType::kBool) return f(std::type_identity<bool>{});
  if (type == DataType::kF32) return f(std::type_identity<float>{});
  if (type == DataType::kF64) return f(std::type_identity<double>{});
  return core::visit_integer(type, f);
}

}  // namespace

ConvertKernel scalar_convert_kernel(DataType from, DataType to) {
  return visit(from, [to]<class From>(std::type_identity<From>) {
    return visit(to, []<class To>(std::type_identity<To>) -> ConvertKernel {
      return convert_each<From, To, cast<To, From>>;
    });
  });
}

ConvertKernel round_to_odd_kernel(DataType from) {
  return visit(from, []<class From>(std::type_identity<From>) -> ConvertKernel {
    return convert_each<From, float, round_to_odd<From>>;
  });
}

}  // namespace atb::kernels
