// Reducing each line to one element.
#pragma once

#include <cstddef>
#include <cstdint>

#include "atb/data_type.h"
#include "core/isa.h"
#include "kernels/lines.h"

namespace atb::kernels {

/// Divides each result by `divisor`, which turns a sum into a mean.
using ReduceKernel = void (*)(const Lines& lines, const float* x, float* y, float divisor);

/// For f32. A line with a NaN gives NaN, and an empty one gives 0, −∞ or +∞.
struct ReduceKernels {
  ReduceKernel sum;
  ReduceKernel max;
  ReduceKernel min;
  /// The position of the first NaN or else the first greatest, in lines of 1 to 2^24 elements.
  /// `greatest` receives that element, unless it is null.
  void (*arg_max)(const Lines& lines, const float* x, std::int64_t* positions, float* greatest);
};

const ReduceKernels& reduce_kernels(core::Isa isa);

/// y has x's type, or i64 for arg_max.
using IntegerReduceKernel = void (*)(const Lines& lines, const std::byte* x, std::byte* y);

/// For an integer type or bool. A sum wraps, but a mean is exact before it is rounded towards zero.
/// bool has neither.
struct IntegerReduceKernels {
  IntegerReduceKernel sum;
  IntegerReduceKernel mean;
  IntegerReduceKernel max;
  IntegerReduceKernel min;
  IntegerReduceKernel arg_max;
};

IntegerReduceKernels integer_reduce_kernels(DataType type);

}  // namespace atb::kernels
