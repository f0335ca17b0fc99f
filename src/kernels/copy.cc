#include "kernels/copy.h"

#include <hwy/cache_control.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "kernels/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/copy.cc"
#include <hwy/foreach_target.h>

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

/// The side of the squares that a transpose works through.
constexpr std::int64_t kTile = 64;
/// A result this large would not stay in a core's share of the caches anyway.
constexpr std::int64_t kPastCacheBytes = std::int64_t{4} << 20;

template <std::int64_t kBytes>
HWY_INLINE CopyBlock part_of(CopyBlock b, std::int64_t row, std::int64_t col, std::int64_t rows,
                             std::int64_t cols) {
  b.from += (row * b.from_row_stride + col * b.from_col_stride) * kBytes;
  b.to += (row * b.to_row_stride + col * b.to_col_stride) * kBytes;
  b.rows = std::min(rows, b.rows - row);
  b.cols = std::min(cols, b.cols - col);
  return b;
}

template <std::int64_t kBytes>
void copy_elements(const CopyBlock b) {
  for (std::int64_t row = 0; row < b.rows; ++row) {
    const std::byte* from = b.from + row * b.from_row_stride * kBytes;
    std::byte* to = b.to + row * b.to_row_stride * kBytes;
#pragma GCC unroll 4
    for (std::int64_t col = 0; col < b.cols; ++col) {
      std::memcpy(to + col * b.to_col_stride * kBytes, from + col * b.from_col_stride * kBytes,
                  kBytes);
    }
  }
}

/// A memcpy of a known size, which becomes vector moves.
template <std::int64_t kCount>
HWY_INLINE void copy_fixed(const std::byte* from, std::byte* to) {
#if HWY_TARGET == HWY_SCALAR
  std::memcpy(to, from, kCount);
#else
  const hn::CappedTag<std::uint8_t, kCount> d;
#pragma GCC unroll 4
  for (std::size_t i = 0; i < kCount; i += hn::MaxLanes(d)) {
    hn::StoreU(hn::LoadU(d, reinterpret_cast<const std::uint8_t*>(from) + i), d,
               reinterpret_cast<std::uint8_t*>(to) + i);
  }
#endif
}

template <std::int64_t kBytes>
void copy_rows(const CopyBlock b) {
  const std::int64_t bytes = b.cols * kBytes;
  // A call to memcpy costs more than a short row does.
  const bool few_lines = bytes % kLineBytes == 0 && bytes <= 4 * kLineBytes;
  for (std::int64_t row = 0; row < b.rows; ++row) {
    const std::byte* from = b.from + row * b.from_row_stride * kBytes;
    std::byte* to = b.to + row * b.to_row_stride * kBytes;
    if (few_lines) {
      for (std::int64_t i = 0; i < bytes; i += kLineBytes) copy_fixed<kLineBytes>(from + i, to + i);
    } else {
      std::memcpy(to, from, static_cast<std::size_t>(bytes));
    }
  }
}

/// Repeats the first element of each row.
template <std::int64_t kBytes>
void fill_rows(const CopyBlock b) {
  using T = hwy::UnsignedFromSize<kBytes>;
  const hn::ScalableTag<T> d;
  constexpr std::int64_t kCount = hn::MaxLanes(d);
  if (b.cols < kCount) return copy_elements<kBytes>(b);
  for (std::int64_t row = 0; row < b.rows; ++row) {
    T element;
    std::memcpy(&element, b.from + row * b.from_row_stride * kBytes, kBytes);
    const auto repeated = hn::Set(d, element);
    T* to = reinterpret_cast<T*>(b.to) + row * b.to_row_stride;
    for (std::int64_t col = 0; col + kCount < b.cols; col += kCount) {
      hn::StoreU(repeated, d, to + col);
    }
    hn::StoreU(repeated, d, to + b.cols - kCount);
  }
}

#if HWY_TARGET != HWY_SCALAR

/// Four floats at `from` in the vector's first 128 bits, four at `from + step` in its next, ...
template <class D>
HWY_INLINE hn::Vec<D> load_quads(D d, const float* from, [[maybe_unused]] std::int64_t step) {
  constexpr std::int64_t kQuads = hn::MaxLanes(D()) / 4;
  if constexpr (kQuads == 1) {
    return hn::LoadU(d, from);
  } else {
    const hn::Half<D> half;
    return hn::Combine(d, load_quads(half, from + kQuads / 2 * step, step),
                       load_quads(half, from, step));
  }
}

/// kLanes lines of four floats become four lines of kLanes. The loads put each quad in its place,
/// so no shuffle crosses 128 bits.
HWY_INLINE void transpose_quads(const float* from, std::int64_t from_stride, float* to,
                                std::int64_t to_stride) {
  const Floats a = load_quads(kF, from, 4 * from_stride);
  const Floats b = load_quads(kF, from + from_stride, 4 * from_stride);
  const Floats c = load_quads(kF, from + 2 * from_stride, 4 * from_stride);
  const Floats d = load_quads(kF, from + 3 * from_stride, 4 * from_stride);
  const Floats ac_low = hn::InterleaveLower(kF, a, c);
  const Floats bd_low = hn::InterleaveLower(kF, b, d);
  const Floats ac_high = hn::InterleaveUpper(kF, a, c);
  const Floats bd_high = hn::InterleaveUpper(kF, b, d);
  hn::StoreU(hn::InterleaveLower(kF, ac_low, bd_low), kF, to);
  hn::StoreU(hn::InterleaveUpper(kF, ac_low, bd_low), kF, to + to_stride);
  hn::StoreU(hn::InterleaveLower(kF, ac_high, bd_high), kF, to + 2 * to_stride);
  hn::StoreU(hn::InterleaveUpper(kF, ac_high, bd_high), kF, to + 3 * to_stride);
}

/// Needs at least 4 rows and kLanes columns. A ragged edge overlaps the piece before it.
void transpose_floats(const CopyBlock b) {
  for (std::int64_t next_col = 0; next_col < b.cols; next_col += kLanes) {
    const std::int64_t col = std::min(next_col, b.cols - kLanes);
    const float* from = reinterpret_cast<const float*>(b.from) + col * b.from_col_stride;
    float* to = reinterpret_cast<float*>(b.to) + col;
    for (std::int64_t next_row = 0; next_row < b.rows; next_row += 4) {
      const std::int64_t row = std::min(next_row, b.rows - 4);
      transpose_quads(from + row, b.from_col_stride, to + row * b.to_row_stride, b.to_row_stride);
    }
  }
}

#endif

template <std::int64_t kBytes>
void transpose_tile(const CopyBlock& b) {
#if HWY_TARGET != HWY_SCALAR
  if (kBytes == 4 && b.from_row_stride == 1 && b.to_col_stride == 1 && b.rows >= 4 &&
      b.cols >= kLanes) {
    return transpose_floats(b);
  }
#endif
  copy_elements<kBytes>(b);
}

template <std::int64_t kBytes>
void transpose_tiles(const CopyBlock& b) {
  for (std::int64_t row = 0; row < b.rows; row += kTile) {
    for (std::int64_t col = 0; col < b.cols; col += kTile) {
      transpose_tile<kBytes>(part_of<kBytes>(b, row, col, kTile, kTile));
    }
  }
}

/// An ordinary store first reads its cache line, and no prefetcher follows a transpose's stores.
/// This gathers each tile on the stack and writes it as whole lines, which need no read.
HWY_NOINLINE void transpose_past_cache(const CopyBlock& b) {
  constexpr std::int64_t kBytes = sizeof(float);
  constexpr std::int64_t kLine = kLineBytes / kBytes;
  const auto floats_to_next_line = [](const std::byte* at) {
    return static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(at) % kLineBytes) / kBytes;
  };
  // If rows start at different places in their lines, each takes its own window of a wider tile.
  const std::int64_t slack = b.to_row_stride % kLine == 0 ? 0 : kLine;
  const std::int64_t first = floats_to_next_line(b.to);
  HWY_ALIGN std::array<float, kTile*(kTile + kLine)> staged;

  std::int64_t col = first;
  for (; col + kTile + slack <= b.cols; col += kTile) {
    for (std::int64_t row = 0; row < b.rows; row += kTile) {
      CopyBlock tile = part_of<kBytes>(b, row, col, kTile, kTile + slack);
      std::byte* corner = std::exchange(tile.to, reinterpret_cast<std::byte*>(staged.data()));
      tile.to_row_stride = kTile + kLine;
      transpose_tile<kBytes>(tile);
      for (std::int64_t i = 0; i < tile.rows; ++i) {
        std::byte* start = corner + i * b.to_row_stride * kBytes;
        const std::int64_t skip = floats_to_next_line(start);
        const float* from = staged.data() + i * tile.to_row_stride + skip;
        float* to = reinterpret_cast<float*>(start) + skip;
#pragma GCC unroll 8
        for (std::int64_t j = 0; j < kTile; j += kLanes)
          hn::Stream(hn::LoadU(kF, from + j), kF, to + j);
      }
    }
  }
  hwy::FlushStream();
  transpose_tiles<kBytes>(part_of<kBytes>(b, 0, 0, b.rows, first + slack));
  if (col < b.cols) transpose_tiles<kBytes>(part_of<kBytes>(b, 0, col, b.rows, b.cols));
}

/// For a source that is denser along its columns than along its rows.
template <std::int64_t kBytes>
void transpose(const CopyBlock& b) {
  const bool large = b.rows * b.cols * kBytes >= kPastCacheBytes && b.cols >= 2 * kTile;
  if (kBytes == 4 && kLanes > 1 && large && b.to_col_stride == 1) return transpose_past_cache(b);
  transpose_tiles<kBytes>(b);
}

template <std::int64_t kBytes>
void copy(const CopyBlock& block) {
  if (block.rows <= 0 || block.cols <= 0) return;
  CopyBlock b = block;
  // The inner loop runs along the axis on which the destination is denser.
  if (b.rows > 1 && (b.cols == 1 || std::abs(b.to_row_stride) < std::abs(b.to_col_stride))) {
    std::swap(b.rows, b.cols);
    std::swap(b.from_row_stride, b.from_col_stride);
    std::swap(b.to_row_stride, b.to_col_stride);
  }
  if (b.to_col_stride == 1 && b.from_col_stride == 1) return copy_rows<kBytes>(b);
  if (b.to_col_stride == 1 && b.from_col_stride == 0) return fill_rows<kBytes>(b);
  if (b.rows > 1 && std::abs(b.from_row_stride) < std::abs(b.from_col_stride)) {
    return transpose<kBytes>(b);
  }
  copy_elements<kBytes>(b);
}

constexpr std::array<CopyKernel, 4> kCopies{copy<1>, copy<2>, copy<4>, copy<8>};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
atb::kernels::CopyKernel atb::kernels::copy_kernel(core::Isa isa, std::size_t element_bytes) {
  return ATB_FOR_ISA(isa, kCopies).at(static_cast<std::size_t>(std::countr_zero(element_bytes)));
}
#endif
