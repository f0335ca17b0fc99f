// The conversions that are the same code on every instruction set. Use them through convert.h.
#pragma once

#include "kernels/convert.h"

namespace atb::kernels {

/// Between any two types other than f16 and bf16.
ConvertKernel scalar_convert_kernel(DataType from, DataType to);

/// To f32, giving the neighbour with an odd last bit where a value lies between two. Rounding that
/// to a 16-bit float gives what rounding the value itself would.
ConvertKernel round_to_odd_kernel(DataType from);

}  // namespace atb::kernels
