// Softmax of f32 lines. One that is all −∞ gives zeros, or −∞ as a logarithm; one with a NaN or +∞
// gives NaN throughout.
#pragma once

#include "core/isa.h"
#include "kernels/lines.h"

namespace atb::kernels {

/// y may be x.
struct SoftmaxKernels {
  void (*softmax)(const Lines& lines, const float* x, float* y);
  void (*log_softmax)(const Lines& lines, const float* x, float* y);
};

const SoftmaxKernels& softmax_kernels(core::Isa isa);

}  // namespace atb::kernels
