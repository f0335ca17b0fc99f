// One routine for each elementwise op, with the meaning that ElementwiseOp or Activation gives it.
#pragma once

#include <cstdint>

#include "atb/data_type.h"
#include "core/isa.h"
#include "kernels/tile.h"

namespace atb::kernels {

/// Sets rows × cols elements from as many `args` as the op takes. Within a row all are adjacent.
/// `out` may be the very memory of an argument with elements of the same size.
using ElementwiseKernel = void (*)(const ConstTile* args, Tile out, std::int64_t rows,
                                   std::int64_t cols);

/// Null where the op does not take the type.
struct ElementwiseKernels {
  ElementwiseKernel add{}, sub{}, mul{}, div{}, floor_div{}, mod{}, pow{}, min{}, max{};
  ElementwiseKernel equal{}, not_equal{}, less{}, less_equal{}, greater{}, greater_equal{};
  ElementwiseKernel where{}, neg{}, abs{}, sign{}, square{};
  ElementwiseKernel logical_and{}, logical_or{}, logical_xor{}, logical_not{}, is_nan{}, is_inf{};
  ElementwiseKernel floor{}, ceil{}, round{}, reciprocal{}, sqrt{}, rsqrt{};
  ElementwiseKernel exp{}, exp_nonpositive{}, log{}, sin{}, cos{}, tanh{}, erf{};
  ElementwiseKernel relu{}, gelu{}, gelu_tanh{}, gelu_quick{}, silu{}, sigmoid{};
  /// The second argument has one element in each row, which stands for all of that row's.
  ElementwiseKernel add_scalar{}, sub_scalar{}, mul_scalar{}, div_scalar{};
};

/// Every element is an f32, and a truth value is 1.0 or +0.0. All are vectorised but floor_div,
/// mod and pow.
const ElementwiseKernels& float_kernels(core::Isa isa);

/// Every element has the integer type `type`, except that a truth value is a bool.
const ElementwiseKernels& integer_kernels(DataType type);

}  // namespace atb::kernels
