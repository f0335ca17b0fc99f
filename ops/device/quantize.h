// Quantize and Dequantize on a device.
#pragma once

#include <cstdint>

#include "kernels/quantize.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops::device {

/// All are contiguous. Either x or y has floats, and the other has integers.
struct ScalingProblem {
  runtime::Value x{};
  runtime::Value scale{};
  runtime::Value zero_point{};
  runtime::Value y{};
  /// x is a stack of matrices of this size, whose scales are `scale_stride` apart.
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  kernels::ScaleGrid grid{};
  std::int64_t scale_stride = 0;
};

void add_scaling(runtime::Builder& builder, const ScalingProblem& problem);

}  // namespace atb::ops::device
