// Moving elements of 1, 2, 4 or 8 bytes between any two strided 2-D blocks.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/isa.h"

namespace atb::kernels {

/// Strides count elements, and may be negative or, for `from`, zero. The blocks do not overlap.
struct CopyBlock {
  const std::byte* from;
  std::int64_t from_row_stride;
  std::int64_t from_col_stride;
  std::byte* to;
  std::int64_t to_row_stride;
  std::int64_t to_col_stride;
  std::int64_t rows;
  std::int64_t cols;
};

/// Copies whole rows where both sides allow it, and transposes in registers where one side is
/// adjacent along rows and the other along columns.
using CopyKernel = void (*)(const CopyBlock& block);

CopyKernel copy_kernel(core::Isa isa, std::size_t element_bytes);

}  // namespace atb::kernels
