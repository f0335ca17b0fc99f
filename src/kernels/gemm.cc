#include "kernels/gemm.h"

#include <algorithm>

#include "core/shapes.h"
#include "kernels/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm.cc"
#include <hwy/foreach_target.h>

#include "kernels/gemm_tile-inl.h"
#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

using core::kPanelWidth;

constexpr int kPanelVectors = kPanelWidth / kLanes;
constexpr int kMaxRows = std::min(6, kSumVectors / kPanelVectors);
constexpr int kUnroll = kLanes == 1 ? 1 : 4;

/// With fewer rows a tile takes more panels, so that there are enough chains to hide FMA latency.
constexpr int panels_for(int rows) {
  const int fit = kSumVectors / (rows * kPanelVectors);
  return fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
}

/// Walks through GemmStrip::ahead.
struct Prefetcher {
  std::uintptr_t at;
  std::uintptr_t step;

  HWY_INLINE void next() {
    prefetch(at);
    at += step;
  }
};

HWY_INLINE Floats load_up_to(const float* from, std::int64_t count) {
  return count >= kLanes ? hn::LoadU(kF, from) : load_partial(from, count);
}

/// The columns from `col` on. Unless kFull, there are fewer than a panel of them.
/// Returns how far the prefetcher got. Inlined, it would share registers with its caller's loop.
template <int kRows, int kPanels, bool kFull>
HWY_NOINLINE std::uintptr_t tile(const GemmStrip& s, std::int64_t col, Prefetcher prefetcher) {
  constexpr int kVectors = kPanels * kPanelVectors;
  const auto left = [&](int v) { return kFull ? kLanes : s.cols - col - v * kLanes; };

  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = s.start == nullptr || left(v) <= 0
                       ? hn::Zero(kF)
                       : load_up_to(s.start + r * s.start_stride + col + v * kLanes, left(v));
    }
  }

  RowCursor a(s.a, s.a_stride);
  RowCursor b(s.b + col / kPanelWidth * s.b_panel_stride, s.b_panel_stride);
  const auto step = [&](int k) HWY_ATTR __attribute__((always_inline)) {
    a.pin();
    if constexpr (kPanels > 1) b.pin();
    add_outer_product(
        sums, [&](int r) { return *a.at(r, k); },
        [&](int v) {
          return b.at(v / kPanelVectors, k * kPanelWidth + v % kPanelVectors * kLanes);
        });
  };
  std::int64_t depth = s.depth;
  for (; depth >= kUnroll; depth -= kUnroll, a.advance(kUnroll), b.advance(kUnroll * kPanelWidth)) {
#pragma GCC unroll 4
    for (int k = 0; k < kUnroll; ++k) {
      if (k % 2 == 0) prefetcher.next();
      step(k);
    }
  }
  for (; depth > 0; --depth, a.advance(1), b.advance(kPanelWidth)) step(0);

  const float* const bias = s.bias;
  float* const c = s.c + col;
  const std::int64_t c_stride = s.c_stride;
#pragma GCC unroll 32
  for (int v = 0; v < kVectors; ++v) {
    if (left(v) <= 0) break;
    // x + −0 is x for every x.
    const Floats add =
        bias == nullptr ? hn::Set(kF, -0.0F) : load_up_to(bias + col + v * kLanes, left(v));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      float* const to = c + r * c_stride + v * kLanes;
      if (left(v) >= kLanes) {
        hn::StoreU(hn::Add(sums[r][v], add), kF, to);
      } else {
        store_partial(hn::Add(sums[r][v], add), to, left(v));
      }
    }
  }
  return prefetcher.at;
}

template <int kRows>
void strip_of(const GemmStrip& s) {
  constexpr int kPanels = panels_for(kRows);
  constexpr std::int64_t kCols = kPanels * kPanelWidth;
  const std::int64_t turns = core::ceil_div(s.cols, kCols) * (s.depth / 2) + 1;
  Prefetcher prefetcher{s.ahead, static_cast<std::uintptr_t>(std::min<std::int64_t>(
                                     core::ceil_div(s.ahead_bytes, turns), kLineBytes))};
  std::int64_t col = 0;
  for (; col + kCols <= s.cols; col += kCols) {
    prefetcher.at = tile<kRows, kPanels, true>(s, col, prefetcher);
  }
  if constexpr (kPanels > 1) {
    for (; col + kPanelWidth <= s.cols; col += kPanelWidth) {
      prefetcher.at = tile<kRows, 1, true>(s, col, prefetcher);
    }
  }
  if (col < s.cols) tile<kRows, 1, false>(s, col, prefetcher);
}

template <int kRows = kMaxRows>
void strip(const GemmStrip& s) {
  if constexpr (kRows > 1) {
    if (s.rows < kRows) return strip<kRows - 1>(s);
  }
  strip_of<kRows>(s);
}

constexpr GemmKernels kGemmKernels{kMaxRows, panels_for(kMaxRows) * kPanelWidth, &strip<>};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::GemmKernels& atb::kernels::gemm_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kGemmKernels);
}
#endif
