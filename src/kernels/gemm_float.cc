// The GEMM kernels that multiply in f32, by weights of f32, f16 or bf16.
#include "kernels/gemm.h"

#include <algorithm>

#include "core/shapes.h"
#include "kernels/convert.h"
#include "kernels/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_float.cc"
#include <hwy/foreach_target.h>

#include "kernels/gemm_tile-inl.h"
#include "kernels/halves-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

using core::kPanelWidth;
using core::WeightKind;

constexpr int kPanelVectors = kPanelWidth / kLanes;
constexpr int kMaxRows = std::min(6, kSumVectors / kPanelVectors);
constexpr int kUnroll = kLanes == 1 ? 1 : 4;

constexpr int panels_for(int rows) { return panels_that_fit(kSumVectors * kLanes, rows); }

template <WeightKind kKind>
using Element = std::conditional_t<kKind == WeightKind::kF32, float, std::uint16_t>;

template <WeightKind kKind>
HWY_INLINE Floats load_weights(const Element<kKind>* from) {
  if constexpr (kKind == WeightKind::kF32) {
    return hn::LoadU(kF, from);
  } else {
    const Halves halves = hn::LoadU(kHalves, from);
    return kKind == WeightKind::kF16 ? from_f16(halves) : from_bf16(halves);
  }
}

HWY_INLINE Floats load_up_to(const float* from, std::int64_t count) {
  return count >= kLanes ? hn::LoadU(kF, from) : load_partial(from, count);
}

/// Unless kFull, it has fewer than a panel of columns.
/// Inlined, it would share registers with its caller's loop.
template <WeightKind kKind, int kRows, int kPanels, bool kFull>
HWY_NOINLINE void tile(const GemmStrip& s, TilePanels at, Prefetcher& shared) {
  using B = Element<kKind>;
  constexpr int kVectors = kPanels * kPanelVectors;
  const auto left = [&](int v) { return kFull ? kLanes : s.cols - at.col(v * kLanes); };

  const auto c = [&](int r, int v) {
    return reinterpret_cast<float*>(s.c + r * s.c_row_bytes) + at.col(v * kLanes);
  };

  Floats sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = !s.resume || left(v) <= 0 ? hn::Zero(kF) : load_up_to(c(r, v), left(v));
    }
  }

  RowCursor a(reinterpret_cast<const float*>(s.a), s.a_row_bytes / 4);
  RowCursor b(reinterpret_cast<const B*>(s.b + at.first * s.b_panel_bytes),
              at.spacing * s.b_panel_bytes / std::int64_t{sizeof(B)});
  Prefetcher prefetcher = shared;
  const auto step = [&](int k) HWY_ATTR __attribute__((always_inline)) {
    a.pin();
    if constexpr (kPanels > 1) b.pin();
    add_outer_product(
        sums, [&](int r) { return *a.at(r, k); },
        [&](int v) HWY_ATTR __attribute__((always_inline)) {
          return load_weights<kKind>(
              b.at(v / kPanelVectors, k * kPanelWidth + v % kPanelVectors * kLanes));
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

  shared = prefetcher;

  const auto* const bias = reinterpret_cast<const float*>(s.bias);
  auto* const first = reinterpret_cast<float*>(s.c);
  const std::int64_t c_stride = s.c_row_bytes / 4;
#pragma GCC unroll 32
  for (int v = 0; v < kVectors; ++v) {
    if (left(v) <= 0) break;
    // x + −0 is x for every x.
    const Floats add =
        bias == nullptr ? hn::Set(kF, -0.0F) : load_up_to(bias + at.col(v * kLanes), left(v));
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      float* const to = first + r * c_stride + at.col(v * kLanes);
      if (left(v) >= kLanes) {
        hn::StoreU(hn::Add(sums[r][v], add), kF, to);
      } else {
        store_partial(hn::Add(sums[r][v], add), to, left(v));
      }
    }
  }
}

template <WeightKind kKind, int kRows>
void strip(const GemmStrip& s) {
  if constexpr (kRows > 1) {
    if (s.rows < kRows) return strip<kKind, kRows - 1>(s);
  }
  constexpr int kPanels = panels_for(kRows);
  constexpr std::int64_t kCols = kPanels * kPanelWidth;
  Prefetcher prefetcher(s.ahead, s.ahead_bytes, core::ceil_div(s.cols, kCols) * (s.depth / 2) + 1);
  const std::int64_t full = s.cols / kPanelWidth;
  const std::int64_t wide = full / kPanels;
  for (std::int64_t i = 0; i < wide; ++i)
    tile<kKind, kRows, kPanels, true>(s, {i, wide}, prefetcher);
  for (std::int64_t i = wide * kPanels; i < full; ++i) {
    tile<kKind, kRows, 1, true>(s, {i, 1}, prefetcher);
  }
  if (full * kPanelWidth < s.cols) tile<kKind, kRows, 1, false>(s, {full, 1}, prefetcher);
}

template <WeightKind kKind>
void widen(const std::byte* body, std::int64_t depth, std::byte* to) {
  const DataType type = kKind == WeightKind::kF16 ? DataType::kF16 : DataType::kBf16;
  convert_kernel(kIsa, type, DataType::kF32)({body, 0}, {to, 0}, 1, depth * kPanelWidth);
}

constexpr float kRunVectors = core::kRunLength * kPanelVectors;

/// The row of the table that reads the packed weight in place.
template <WeightKind kKind, int kRows>
constexpr MicroKernel in_place() {
  // Loading f16 is one instruction that no FMA waits for; bf16 needs a shift as well.
  constexpr float kWiden = kKind == WeightKind::kF32   ? 0
                           : kLanes == 1               ? 3
                           : kKind == WeightKind::kF16 ? 0.01F
                                                       : 0.2F;
  return {kIsa,
          kKind,
          RowForm::kFloats,
          kRows,
          panels_for(kRows) * kPanelWidth,
          &strip<kKind, kRows>,
          {.row = kRunVectors * 0.5F, .strip = kRunVectors * (kWiden + 0.1F + 0.01F * kRows)}};
}

/// For large M, where widening the weights once beats widening them in every strip.
template <WeightKind kKind>
constexpr MicroKernel staged() {
  MicroKernel kernel = in_place<WeightKind::kF32, kMaxRows>();
  kernel.cost.unpack = in_place<kKind, kMaxRows>().cost.strip - kernel.cost.strip + 2 * kRunVectors;
  kernel.weights = kKind;
  kernel.unpack = &widen<kKind>;
  kernel.unpacked_run_bytes = core::kRunLength * kPanelWidth * 4;
  return kernel;
}

/// For M = 1, for small M, and for any.
template <WeightKind kKind>
constexpr auto rows_for() {
  if constexpr (kMaxRows < 4) {
    return std::array{in_place<kKind, 1>(), in_place<kKind, kMaxRows>()};
  } else {
    return std::array{in_place<kKind, 1>(), in_place<kKind, kMaxRows / 2>(),
                      in_place<kKind, kMaxRows>()};
  }
}

constexpr auto kKernels =
    join(join(rows_for<WeightKind::kF32>(),
              join(rows_for<WeightKind::kF16>(), rows_for<WeightKind::kBf16>())),
         std::array{staged<WeightKind::kF16>(), staged<WeightKind::kBf16>()});
constexpr std::span<const MicroKernel> kFloatKernels = kKernels;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
std::span<const atb::kernels::MicroKernel> atb::kernels::float_gemm_kernels(core::Isa base) {
  return ATB_FOR_ISA(base, kFloatKernels);
}
#endif
