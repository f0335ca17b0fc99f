#include "gemm/matrix_tile.h"

#include <algorithm>
#include <array>

#include "core/shapes.h"
#include "kernels/copy.h"
#include "kernels/gemm.h"

namespace atb::gemm {
namespace {

using core::kPanelWidth;

constexpr std::int64_t kBytes = sizeof(float);

const kernels::MicroKernel& tallest_kernel(core::Isa isa) {
  return *std::ranges::max_element(
      kernels::float_gemm_kernels(core::base_of(isa)), {}, [](const kernels::MicroKernel& kernel) {
        return kernel.weights == core::WeightKind::kF32 ? kernel.max_rows : 0;
      });
}

void pack(const AtbMatrixTile& tile, float* panels, core::Isa isa) {
  const kernels::CopyKernel copy = kernels::copy_kernel(isa, sizeof(float));
  for (std::int64_t col = 0; col < tile.cols; col += kPanelWidth) {
    float* const panel = panels + col * tile.depth;
    const std::int64_t width = std::min(kPanelWidth, tile.cols - col);
    if (width < kPanelWidth) std::fill_n(panel, kPanelWidth * tile.depth, 0.0F);
    copy({.from = reinterpret_cast<const std::byte*>(tile.b + col * tile.b_col_stride),
          .from_row_stride = tile.b_row_stride,
          .from_col_stride = tile.b_col_stride,
          .to = reinterpret_cast<std::byte*>(panel),
          .to_row_stride = kPanelWidth,
          .to_col_stride = 1,
          .rows = tile.depth,
          .cols = width});
  }
}

}  // namespace

void multiply_tile(const AtbMatrixTile& tile, core::Isa isa) {
  if (tile.rows <= 0 || tile.cols <= 0 || tile.depth <= 0) return;
  alignas(64) std::array<float, std::size_t{ATB_TILE_MAX_COLS} * ATB_TILE_MAX_DEPTH> panels;
  pack(tile, panels.data(), isa);

  const kernels::MicroKernel& kernel = tallest_kernel(isa);
  kernels::GemmStrip strip{};
  strip.cols = tile.cols;
  strip.depth = tile.depth;
  strip.a_row_bytes = tile.a_row_stride * kBytes;
  strip.b = reinterpret_cast<const std::byte*>(panels.data());
  strip.b_panel_bytes = kPanelWidth * tile.depth * kBytes;
  strip.resume = true;
  strip.c_row_bytes = tile.c_row_stride * kBytes;
  for (std::int64_t row = 0; row < tile.rows; row += kernel.max_rows) {
    strip.rows = std::min(kernel.max_rows, tile.rows - row);
    strip.a = reinterpret_cast<const std::byte*>(tile.a + row * tile.a_row_stride);
    strip.c = reinterpret_cast<std::byte*>(tile.c + row * tile.c_row_stride);
    kernel.strip(strip);
  }
}

}  // namespace atb::gemm
