// Dealing Lines out to the two forms of a kernel: one for a row, and one for a strip of at most
// kStrip columns. Both give the same bits, so the choice is free: rows too short to fill vectors
// are turned into columns on the stack.
//
// This header is read once per target; see simd.h.
#if defined(ATB_KERNELS_LINES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_LINES_INL_H_
#undef ATB_KERNELS_LINES_INL_H_
#else
#define ATB_KERNELS_LINES_INL_H_
#endif

#include <algorithm>
#include <cstdint>

#include "kernels/fold-inl.h"
#include "kernels/lines.h"
#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

inline constexpr std::int64_t kShortRow = 16;

/// Calls row(r, x) for line r, or strip(first, columns, x, spare) for lines from `first` on. Where
/// the strip is a copy, `spare` is that copy and may be written; otherwise it is null.
template <class Row, class Strip>
HWY_INLINE void visit_lines(const Lines lines, const float* x, const Row& row, const Strip& strip) {
  if (!lines.columns && (lines.length > kShortRow || lines.count < kLanes)) {
    for (std::int64_t r = 0; r < lines.count; ++r) row(r, x + r * lines.x_stride);
    return;
  }
  for (std::int64_t first = 0; first < lines.count; first += kStrip) {
    const std::int64_t width = std::min(kStrip, lines.count - first);
    if (lines.columns) {
      strip(first, Lines{true, width, lines.length, lines.x_stride, lines.y_stride}, x + first,
            nullptr);
      continue;
    }
    HWY_ALIGN float tile[kShortRow * kStrip];
    for (std::int64_t i = 0; i < lines.length; ++i) {
      const float* from = x + first * lines.x_stride + i;
#pragma GCC unroll 4
      for (std::int64_t c = 0; c < width; ++c) tile[i * kStrip + c] = from[c * lines.x_stride];
    }
    strip(first, Lines{true, width, lines.length, kStrip, kStrip}, tile, tile);
  }
}

/// For a result of the input's shape: calls row(x, y, length) or strip(columns, x, y).
template <class Row, class Strip>
HWY_INLINE void map_lines(const Lines lines, const float* x, float* y, const Row& row,
                          const Strip& strip) {
  const auto map_row = [&](std::int64_t r, const float* from)
                           HWY_ATTR { row(from, y + r * lines.y_stride, lines.length); };
  const auto map_strip = [&](std::int64_t first, const Lines columns, const float* from,
                             float* spare) HWY_ATTR {
    strip(columns, from, spare != nullptr ? spare : y + first);
    if (spare == nullptr) return;
    for (std::int64_t i = 0; i < lines.length; ++i) {
      float* to = y + first * lines.y_stride + i;
#pragma GCC unroll 4
      for (std::int64_t c = 0; c < columns.count; ++c)
        to[c * lines.y_stride] = spare[i * kStrip + c];
    }
  };
  visit_lines(lines, x, map_row, map_strip);
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
