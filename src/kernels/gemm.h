// GEMM micro-kernels: a few rows of A times packed panels of B.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "core/isa.h"
#include "core/packed_format.h"
#include "kernels/gemm_rows.h"

namespace atb::kernels {

/// c = a·b + bias, in f32; for WeightKind::kBytes, c = a·(b − 128) + bias in wrapping i32.
/// Integer sums are exact. A float output is one FMA chain in ascending k, or in ascending runs or
/// spans for quantised weights, with the bias added last. So its bits do not depend on the tile, on
/// the thread, or on where K is cut into blocks.
struct GemmStrip {
  std::int64_t rows;  ///< From 1 to MicroKernel::max_rows.
  std::int64_t cols;
  std::int64_t depth;
  const std::byte* a;  ///< In the kernel's RowForm.
  std::int64_t a_row_bytes;
  const std::byte* b;  ///< The bodies of whole panels, unpacked if the kernel unpacks.
  std::int64_t b_panel_bytes;
  const std::byte* scales;  ///< In the panels' headers.
  std::int64_t scales_panel_bytes;
  int group_shift;        ///< A group has 2^group_shift runs.
  bool resume;            ///< c holds the sums so far. Not for WeightKind::kInt8.
  const std::byte* bias;  ///< [cols] of c's type, or null.
  std::byte* c;
  std::int64_t c_row_bytes;
  /// Memory that a later strip will read, to fetch into L2 at an even pace meanwhile.
  std::uintptr_t ahead;
  std::int64_t ahead_bytes;
};

/// With fewer rows a tile takes more panels, which share the loads of A and hide a sum's latency.
constexpr int panels_that_fit(std::int64_t sums, int rows) {
  const std::int64_t fit = sums / (rows * core::kPanelWidth);
  return fit >= 4 ? 4 : fit >= 2 ? 2 : 1;
}

/// The panels of one tile. They are spread over the strip so that each next tile continues the
/// same few streams through memory, which the hardware fetches faster than one stream or short
/// ones.
struct TilePanels {
  std::int64_t first;
  std::int64_t spacing;

  /// Of the strip, for this column of the tile.
  constexpr std::int64_t col(std::int64_t in_tile) const {
    return (first + in_tile / core::kPanelWidth * spacing) * core::kPanelWidth +
           in_tile % core::kPanelWidth;
  }
};

/// Cycles for one run of one panel. They are fitted to a Zen 3, and scaled by the number of
/// instructions for the instruction sets that it lacks.
struct GemmCost {
  float row = 0;
  float strip = 0;   ///< Besides its rows.
  float unpack = 0;  ///< Once for each band of rows.
};

/// A row of the table of kernels.
struct MicroKernel {
  core::Isa isa;
  core::WeightKind weights;
  RowForm form;
  std::int64_t max_rows;
  std::int64_t tile_cols;  ///< With max_rows rows.
  void (*strip)(const GemmStrip& strip);
  GemmCost cost;
  /// If not null, `strip` reads what this makes of `depth` elements of a panel's body. That is
  /// done once for many rows.
  void (*unpack)(const std::byte* body, std::int64_t depth, std::byte* to) = nullptr;
  std::int64_t unpacked_run_bytes = 0;
};

template <std::size_t kFirst, std::size_t kSecond>
constexpr auto join(const std::array<MicroKernel, kFirst>& first,
                    const std::array<MicroKernel, kSecond>& second) {
  std::array<MicroKernel, kFirst + kSecond> all{};
  for (std::size_t i = 0; i < all.size(); ++i) all[i] = i < kFirst ? first[i] : second[i - kFirst];
  return all;
}

/// The kernels of a base instruction set that multiply in f32.
std::span<const MicroKernel> float_gemm_kernels(core::Isa base);
/// Those that use dot products, of a base instruction set and of all that add to it.
std::span<const MicroKernel> dot_gemm_kernels(core::Isa base);

}  // namespace atb::kernels
