#include "kernels/kv_cache.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernels/convert.h"

namespace atb::kernels {
namespace {

/// Stores one key or value, with its elements `stride` apart.
template <class Element>
void store_floats(ConvertKernel convert, const float* from, std::int64_t size, std::byte* to,
                  std::int64_t stride) {
  constexpr std::int64_t kPiece = 128;
  std::array<Element, kPiece> piece;
  for (std::int64_t first = 0; first < size; first += kPiece) {
    const std::int64_t count = std::min(kPiece, size - first);
    convert({reinterpret_cast<const std::byte*>(from + first), 0},
            {reinterpret_cast<std::byte*>(piece.data()), 0}, 1, count);
    Element* const elements = reinterpret_cast<Element*>(to) + first * stride;
    for (std::int64_t i = 0; i < count; ++i) elements[i * stride] = piece[i];
  }
}

/// The same for i8. Returns the scale.
float store_quantized(const float* from, std::int64_t size, std::byte* to, std::int64_t stride) {
  // As bits, magnitudes keep their order and NaN is the largest.
  std::uint32_t bits = 0;
  for (std::int64_t i = 0; i < size; ++i) {
    bits = std::max(bits, std::bit_cast<std::uint32_t>(from[i]) & 0x7FFFFFFFU);
  }
  const auto range = std::bit_cast<float>(bits);
  const float factor = 127 / range;
  if (!std::isfinite(range) || !std::isfinite(factor)) {
    for (std::int64_t i = 0; i < size; ++i) to[i * stride] = std::byte{0};
    return std::isfinite(range) ? 0 : std::numeric_limits<float>::quiet_NaN();
  }
  // Adding this rounds to an integer, which lands in the sum's low bits.
  constexpr float kRounder = 0x1.8p23F;
  for (std::int64_t i = 0; i < size; ++i) {
    to[i * stride] =
        static_cast<std::byte>(std::bit_cast<std::uint32_t>(from[i] * factor + kRounder));
  }
  return range / 127;
}

}  // namespace

void write_cache(core::Isa isa, const CachedHead<std::byte>& head, const NewTokens& tokens) {
  const CacheFormat& format = head.format;
  const std::int64_t element = core::element_bytes(format.dtype);
  const std::int64_t half_bytes = kGroupTokens * format.padded_size() * element;
  const ConvertKernel convert = convert_kernel(isa, DataType::kF32, format.dtype);
  const auto store = [&](const float* from, std::byte* to, std::int64_t stride, std::byte* group,
                         std::int64_t scale_index) {
    if (format.dtype == DataType::kF32) {
      store_floats<float>(convert, from, format.head_size, to, stride);
    } else if (format.dtype != DataType::kI8) {
      store_floats<std::uint16_t>(convert, from, format.head_size, to, stride);
    } else {
      const float scale = store_quantized(from, format.head_size, to, stride);
      std::memcpy(group + 2 * half_bytes + scale_index * 4, &scale, sizeof scale);
    }
  };
  for (std::int64_t t = 0; t < tokens.count; ++t) {
    std::byte* const group = head.group_of(tokens.position + t, element);
    const std::int64_t slot = (tokens.position + t) % kGroupTokens;
    store(tokens.k + t * tokens.k_stride, group + slot * element, kGroupTokens, group, slot);
    store(tokens.v + t * tokens.v_stride,
          group + half_bytes + slot * format.padded_size() * element, 1, group,
          kGroupTokens + slot);
  }
}

}  // namespace atb::kernels
