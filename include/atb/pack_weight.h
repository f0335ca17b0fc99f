// Weights in the layouts that GEMM kernels read. They are the same bytes on every CPU.
#pragma once

#include <cstddef>

#include "atb/context.h"
#include "atb/export.h"
#include "atb/tensor.h"

namespace atb {

/// Copies a weight [N, K], or a stack of them [count, N, K], into a packed layout. A packed weight
/// is accepted by Gemm, by Matmul with transpose_b and, if it is one matrix, by Linear,
/// QuantizedLinear and Gather along axis 0.
///
/// With Layout::kPacked the weight is f32, f16, bf16, u8 or i8. The result has the same type, and
/// gives the same bits as the dense weight. A graph does this to its constants by itself.
///
/// With a quantised layout the weight is dense, finite and of any float type, and the result is
/// f32. Each scale is the one of several candidates that leaves the least squared error.
/// Layout::kInt8 gives up about one bit for speed, so integers survive only the grouped layouts
/// unchanged. Here and in the other operand of a GEMM, elements that share a scale become 0 if all
/// are below 2^−100. That operand gives NaN for an infinity, and with Layout::kInt8 may overflow
/// beyond 2^100.
ATB_API Tensor pack_weight(const Tensor& weight, Layout layout = Layout::kPacked);
/// The same, on the context's threads.
ATB_API Tensor pack_weight(const Tensor& weight, Layout layout, const Context& context);

/// The same, into a packed tensor of the result's type and shape. It allocates nothing.
ATB_API void pack_weight_into(const Tensor& weight, const Tensor& packed, const Context& context);

/// How much memory a tensor with a packed layout takes.
ATB_API std::size_t packed_bytes(DataType dtype, const Dims& shape, Layout layout);

}  // namespace atb
