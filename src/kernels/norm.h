// Normalisation of f32 lines. One whose squares overflow or vanish in f32 is redone in f64.
#pragma once

#include <cstdint>

#include "core/isa.h"
#include "kernels/lines.h"

namespace atb::kernels {

/// One row of LayerNorm or RmsNorm. All but x and y may be null. y may be x or residual.
struct NormRow {
  const float* x = nullptr;
  const float* residual = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  /// Receives x + residual.
  float* sum = nullptr;
  float* y = nullptr;
  std::int64_t length = 0;
  float epsilon = 0;
};

struct NormKernels {
  void (*layer_norm)(const NormRow& row);
  void (*rms_norm)(const NormRow& row);
  /// y may be x.
  void (*l2_normalize)(const Lines& lines, const float* x, float* y, float epsilon);
};

const NormKernels& norm_kernels(core::Isa isa);

}  // namespace atb::kernels
