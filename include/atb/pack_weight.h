#pragma once

#include "atb/export.h"
#include "atb/tensor.h"

namespace atb {

/// Copies a weight [N, K] of f32, f16 or bf16 into the layout that GEMM kernels read. The result
/// has the same type and shape, and gives the same bits as the dense weight. It is accepted by
/// Linear, by Matmul with transpose_b, and by Gather along axis 0, on any CPU.
/// A graph does this to its constants by itself.
ATB_API Tensor pack_weight(const Tensor& weight);

}  // namespace atb
