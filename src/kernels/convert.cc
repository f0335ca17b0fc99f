// Conversions between f32 and f16, bf16 or bool are vectorised. Any other with a 16-bit float on
// one side goes through f32, and the rest are in convert_scalar.cc.
#include "kernels/convert.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "core/shapes.h"
#include "core/types.h"
#include "kernels/convert_scalar.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/convert.cc"
#include <hwy/foreach_target.h>

#include "kernels/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

constexpr hn::RebindToSigned<FloatTag> kInts;

template <class T>
using Narrow = hn::Vec<hn::Rebind<T, FloatTag>>;
using Bytes = Narrow<std::uint8_t>;

/// For lanes that already fit in T.
template <class T>
HWY_INLINE Narrow<T> pack(Bits x) {
  return hn::DemoteTo(hn::Rebind<T, FloatTag>(), hn::BitCast(kInts, x));
}

/// Shifts right, rounding to nearest with ties to even.
template <int kShift>
HWY_INLINE Bits shift_rounding(Bits x) {
  const Bits odd = hn::And(hn::ShiftRight<kShift>(x), bits(1));
  return hn::ShiftRight<kShift>(hn::Add(hn::Add(x, odd), bits((1U << (kShift - 1)) - 1)));
}

// Highway's own conversion truncates.
HWY_INLINE Halves to_bf16(Floats x) {
  const Bits quiet_nan = hn::Or(hn::ShiftRight<16>(bits_of(x)), bits(0x40));
  return pack<std::uint16_t>(where(hn::Eq(x, x), shift_rounding<16>(bits_of(x)), quiet_nan));
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

HWY_INLINE Halves to_f16(Floats x) {
  return hn::BitCast(kHalves, hn::DemoteTo(hn::Rebind<hwy::float16_t, FloatTag>(), x));
}

#else  // Where Highway emulates f16 it loses infinities and NaN. This gives x86's bits.

HWY_INLINE Halves to_f16(Floats x) {
  const Floats a = magnitude(x);
  const Bits normal = shift_rounding<13>(hn::Sub(bits_of(a), bits(kBiasDifference)));
  // The last place of 0.5 is the least f16 denormal, so the addition does the rounding.
  const Bits denormal = hn::Sub(bits_of(hn::Add(a, splat(0.5F))), bits_of(splat(0.5F)));
  const Bits quiet_nan = hn::Or(hn::And(hn::ShiftRight<13>(bits_of(a)), bits(0x3FF)), bits(0x7E00));
  Bits y = where(hn::Lt(a, splat(0x1p-14F)), denormal, hn::Min(normal, bits(0x7C00)));
  y = where(hn::Eq(a, a), y, quiet_nan);
  return pack<std::uint16_t>(hn::Or(y, hn::ShiftRight<16>(bits_of(sign_bit(x)))));
}

#endif

HWY_INLINE Floats from_bool(Bytes x) {
  const auto zero = hn::Eq(hn::PromoteTo(kBits, x), bits(0));
  return hn::IfThenZeroElse(hn::RebindMask(kF, zero), splat(1));
}

HWY_INLINE Bytes to_bool(Floats x) {
  return pack<std::uint8_t>(where(hn::Eq(x, hn::Zero(kF)), bits(0), bits(1)));
}

template <class From, class To, Narrow<To> (*kConvert)(Narrow<From>)>
void convert_vectors(ConstTile from, Tile to, std::int64_t rows, std::int64_t cols) {
  const hn::Rebind<From, FloatTag> from_tag;
  const hn::Rebind<To, FloatTag> to_tag;
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* in = reinterpret_cast<const From*>(from.data + row * from.row_bytes);
    auto* out = reinterpret_cast<To*>(to.data + row * to.row_bytes);
    std::int64_t col = 0;
    for (; col + kLanes <= cols; col += kLanes) {
      hn::StoreU(kConvert(hn::LoadU(from_tag, in + col)), to_tag, out + col);
    }
    if (kLanes == 1 || col == cols) continue;
    const auto count = static_cast<std::size_t>(cols - col);
    std::array<From, kLanes> tail{};
    std::array<To, kLanes> converted{};
    std::memcpy(tail.data(), in + col, count * sizeof(From));
    hn::StoreU(kConvert(hn::LoadU(from_tag, tail.data())), to_tag, converted.data());
    std::memcpy(out + col, converted.data(), count * sizeof(To));
  }
}

template <std::size_t kBytes>
void move_rows(ConstTile from, Tile to, std::int64_t rows, std::int64_t cols) {
  for (std::int64_t row = 0; row < rows && cols > 0; ++row) {
    std::memmove(to.data + row * to.row_bytes, from.data + row * from.row_bytes,
                 static_cast<std::size_t>(cols) * kBytes);
  }
}

constexpr bool is_half(DataType type) { return type == DataType::kF16 || type == DataType::kBf16; }

/// The kernel that converts in one step, for any pair but those that go through f32.
ConvertKernel direct_kernel(DataType from, DataType to) {
  using enum DataType;
  if (from == to && from != kBool) {
    const std::size_t bytes = size_of(from);
    if (bytes <= 2) return bytes == 1 ? move_rows<1> : move_rows<2>;
    return bytes == 4 ? move_rows<4> : move_rows<8>;
  }
  if (from == kF32 && to == kF16) return convert_vectors<float, std::uint16_t, to_f16>;
  if (from == kF32 && to == kBf16) return convert_vectors<float, std::uint16_t, to_bf16>;
  if (from == kF32 && to == kBool) return convert_vectors<float, std::uint8_t, to_bool>;
  if (from == kF16 && to == kF32) return convert_vectors<std::uint16_t, float, from_f16>;
  if (from == kBf16 && to == kF32) return convert_vectors<std::uint16_t, float, from_bf16>;
  if (from == kBool && to == kF32) return convert_vectors<std::uint8_t, float, from_bool>;
  return scalar_convert_kernel(from, to);
}

HWY_NOINLINE void convert_through_f32(DataType from_type, DataType to_type, ConstTile from, Tile to,
                                      std::int64_t rows, std::int64_t cols) {
  constexpr std::int64_t kChunk = 256;
  HWY_ALIGN std::array<std::byte, kChunk * sizeof(float)> floats;
  const ConvertKernel first = is_half(from_type) ? direct_kernel(from_type, DataType::kF32)
                                                 : round_to_odd_kernel(from_type);
  const ConvertKernel second = direct_kernel(DataType::kF32, to_type);
  const std::int64_t from_bytes = core::element_bytes(from_type);
  const std::int64_t to_bytes = core::element_bytes(to_type);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t col = 0; col < cols; col += kChunk) {
      const std::int64_t count = std::min(kChunk, cols - col);
      first({from.data + row * from.row_bytes + col * from_bytes, 0}, {floats.data(), 0}, 1, count);
      second({floats.data(), 0}, {to.data + row * to.row_bytes + col * to_bytes, 0}, 1, count);
    }
  }
}

constexpr bool goes_through_f32(DataType from, DataType to) {
  return from != to && from != DataType::kF32 && to != DataType::kF32 &&
         (is_half(from) || is_half(to));
}

constexpr std::size_t kTypes = static_cast<std::size_t>(DataType::kF64) + 1;

/// A kernel has no state, so each pair that goes through f32 needs a function that knows it.
template <std::size_t kPair>
constexpr ConvertKernel two_step_kernel() {
  constexpr auto kFrom = static_cast<DataType>(kPair / kTypes);
  constexpr auto kTo = static_cast<DataType>(kPair % kTypes);
  if constexpr (goes_through_f32(kFrom, kTo)) {
    return [](ConstTile from, Tile to, std::int64_t rows, std::int64_t cols) {
      convert_through_f32(kFrom, kTo, from, to, rows, cols);
    };
  } else {
    return nullptr;
  }
}

template <std::size_t... kPairs>
constexpr auto two_step_kernels(std::index_sequence<kPairs...> /*pairs*/) {
  return std::array<ConvertKernel, sizeof...(kPairs)>{two_step_kernel<kPairs>()...};
}

ConvertKernel choose_conversion(DataType from, DataType to) {
  static constexpr auto kTwoStep = two_step_kernels(std::make_index_sequence<kTypes * kTypes>());
  if (!goes_through_f32(from, to)) return direct_kernel(from, to);
  return kTwoStep.at(static_cast<std::size_t>(from) * kTypes + static_cast<std::size_t>(to));
}

constexpr auto kChooseConversion = &choose_conversion;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
atb::kernels::ConvertKernel atb::kernels::convert_kernel(core::Isa isa, DataType from,
                                                         DataType to) {
  return ATB_FOR_ISA(isa, kChooseConversion)(from, to);
}

bool atb::kernels::conversion_is_vectorised(DataType from, DataType to) {
  const auto has_vectors = [](DataType type) {
    return core::is_float(type) || type == DataType::kBool;
  };
  return from == to || (has_vectors(from) && has_vectors(to));
}
#endif
