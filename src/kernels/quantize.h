// Between f32 and scaled integers, by the rules of QuantizeParam and DequantizeParam. Every
// instruction set gives the same bits, the portable one included.
#pragma once

#include <cstdint>

#include "atb/data_type.h"
#include "core/isa.h"

namespace atb::kernels {

/// Element (row, col) of a matrix has scale number row / rows · row_stride + col / cols.
struct ScaleGrid {
  std::int64_t rows = 1;
  std::int64_t cols = 1;
  std::int64_t row_stride = 0;
};

/// rows × cols elements of a matrix, starting at (row, col).
struct ScaledTile {
  /// The tile's own elements, with no gaps between rows. x and y must not overlap.
  const void* x;
  void* y;
  std::int64_t row;
  std::int64_t col;
  std::int64_t rows;
  std::int64_t cols;
  /// The whole matrix's. The zero points have the integers' type, and null stands for zeros.
  const float* scales;
  const void* zero_points;
  ScaleGrid grid;
};

using ScaledKernel = void (*)(const ScaledTile& tile);

/// From f32 to u8, i8, u16 or i16.
ScaledKernel quantize_kernel(core::Isa isa, DataType to);
/// From any of those or i32 to f32.
ScaledKernel dequantize_kernel(core::Isa isa, DataType from);

}  // namespace atb::kernels
