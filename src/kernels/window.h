// A window that slides over planes of f32: what convolutions and pools read.
#pragma once

#include <array>
#include <cstdint>

#include "core/isa.h"

namespace atb::kernels {

/// Tap t of output o lies at o·stride + t·dilation − before, which is padding unless it is in
/// [0, size).
struct WindowAxis {
  std::int64_t size = 1;
  std::int64_t taps = 1;
  std::int64_t outputs = 1;
  std::int64_t stride = 1;
  std::int64_t dilation = 1;
  std::int64_t before = 0;
  std::int64_t after = 0;
};

/// A plane's elements, the taps and the outputs are each numbered in row-major order.
struct Window {
  /// Fewer axes take the last places.
  std::array<WindowAxis, 3> axes{};

  std::int64_t plane_size() const { return axes[0].size * axes[1].size * axes[2].size; }
  std::int64_t taps() const { return axes[0].taps * axes[1].taps * axes[2].taps; }
  std::int64_t outputs() const { return axes[0].outputs * axes[1].outputs * axes[2].outputs; }
};

/// The work of one call: some rows and columns of a matrix that has a column for each output.
struct WindowBlock {
  /// Planes without gaps. Any element of them may be loaded, but only those in a window count.
  const float* x;
  std::int64_t planes;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t col;
  std::int64_t cols;
  /// For the block's first element.
  float* to;
  /// [planes, taps], for `weighted`.
  const float* weights = nullptr;
};

using WindowKernel = void (*)(const Window& window, const WindowBlock& block);

/// The most rows of a block that is folded.
inline constexpr std::int64_t kMaxFoldedPlanes = 16;

struct WindowKernels {
  /// Row p·taps + t is what tap t reads in plane p, or 0 for padding. Writes the block, which is at
  /// most core::kPanelWidth wide, as a panel for GEMM, with zeros in the columns that are left.
  WindowKernel gather;
  /// These fold the taps in ascending order. Row p is for plane p, and rows lie outputs() apart.
  /// A window with nothing but padding has a `max` of −∞, and a `mean` of NaN.
  WindowKernel max;
  WindowKernel mean;
  WindowKernel padded_mean;
  WindowKernel weighted;
};

const WindowKernels& window_kernels(core::Isa isa);

}  // namespace atb::kernels
