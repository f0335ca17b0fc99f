// Weights in the layout that GEMM kernels read (see core::kPanelWidth).
#pragma once

#include <span>

#include "atb/tensor.h"

namespace atb::gemm {

/// Packs the rows of `parts`, one after another, as one weight [ΣN, K]. Each part is [N, K], dense
/// with any strides or packed, and all have the same float type. `memory` holds
/// core::checked_bytes of the result and is 64-byte aligned; the result shares its owner.
Tensor pack(std::span<const Tensor> parts, const Buffer& memory);

}  // namespace atb::gemm
