// The f32 GEMM micro-kernel: a few rows of A times packed panels of B.
#pragma once

#include <cstdint>

#include "core/isa.h"

namespace atb::kernels {

/// c = start + a·b + bias. Strides count floats.
/// Each output is one FMA chain in ascending k with the bias added last, so its bits do not depend
/// on the tile, on the thread, or on where K is cut into blocks.
struct GemmStrip {
  std::int64_t rows;  ///< From 1 to GemmKernels::max_rows.
  std::int64_t cols;
  std::int64_t depth;
  const float* a;  ///< [rows][depth], read in place.
  std::int64_t a_stride;
  const float* b;  ///< Whole panels of [depth][kPanelWidth].
  std::int64_t b_panel_stride;
  const float* start;  ///< Sums so far, or null for zeros. It may be `c`.
  std::int64_t start_stride;
  const float* bias;  ///< [cols], or null.
  float* c;
  std::int64_t c_stride;
  /// Memory that a later strip will read, to fetch into L2 at an even pace meanwhile.
  std::uintptr_t ahead;
  std::int64_t ahead_bytes;
};

struct GemmKernels {
  std::int64_t max_rows;
  std::int64_t tile_cols;  ///< With max_rows rows.
  void (*strip)(const GemmStrip& strip);
};

const GemmKernels& gemm_kernels(core::Isa isa);

}  // namespace atb::kernels
