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

/// The position of the first NaN or else the first extreme, in lines of 1 to 2^24 elements.
/// `extremes` receives that element, unless it is null.
using ArgKernel = void (*)(const Lines& lines, const float* x, std::int64_t* positions,
                           float* extremes);

/// For f32. A line with a NaN gives NaN, and an empty one gives 0, 1, −∞ or +∞.
struct ReduceKernels {
  ReduceKernel sum;
  ReduceKernel product;
  ReduceKernel max;
  ReduceKernel min;
  ArgKernel arg_max;
  ArgKernel arg_min;
};

const ReduceKernels& reduce_kernels(core::Isa isa);

/// y has x's type, or i64 for arg_max and arg_min.
using IntegerReduceKernel = void (*)(const Lines& lines, const std::byte* x, std::byte* y);

/// For an integer type or bool. A sum or a product wraps, but a mean is exact before it is rounded
/// towards zero. bool has none of these three.
struct IntegerReduceKernels {
  IntegerReduceKernel sum;
  IntegerReduceKernel product;
  IntegerReduceKernel mean;
  IntegerReduceKernel max;
  IntegerReduceKernel min;
  IntegerReduceKernel arg_max;
  IntegerReduceKernel arg_min;
};

IntegerReduceKernels integer_reduce_kernels(DataType type);

}  // namespace atb::kernels
