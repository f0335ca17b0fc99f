// From the sums of an integer GEMM kernel to its result.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/isa.h"

namespace atb::kernels {

/// With a and b in the range of i8, and their zero points za and zb moved alike:
///   Σ (a − za)·(b − zb) = Σ a·b − zb·Σa − za·(Σb − K·zb)
/// All of it wraps, so it is right whenever the result fits.
struct ExactRow {
  std::int64_t cols;
  /// Each of these is readable up to a multiple of 16 columns.
  const std::uint32_t* sums = nullptr;
  const std::uint32_t* b_zeros;
  const std::uint32_t* b_terms;  ///< Σb − K·zb
  const std::uint32_t* bias;
  const float* scales;  ///< If not null, `to` is bytes: clamp(round(result·scale) + zero).
  std::uint32_t a_zero = 0;
  std::uint32_t a_sum = 0;
  bool accumulate;  ///< Add to the 32-bit integers at `to`.
  std::int32_t zero;
  std::int32_t min;
  std::int32_t max;
  std::byte* to = nullptr;  ///< It may be `sums`.
};

using ExactKernel = void (*)(const ExactRow& row);

ExactKernel exact_kernel(core::Isa isa);

}  // namespace atb::kernels
