// Weights in the layouts that GEMM kernels read; see core/packed_format.h.
#pragma once

#include <cstddef>
#include <span>

#include "atb/tensor.h"
#include "core/isa.h"
#include "core/parallel.h"

namespace atb::gemm {

/// A dense weight [..., N, K].
struct DenseWeight {
  const std::byte* data;
  DataType dtype;
  Dims shape;
  Dims strides;
};

/// Writes each matrix in turn, and allocates nothing. Before that, it throws if an element that is
/// to be quantised is NaN or beyond ±2^127.
void pack_dense(const DenseWeight& weight, Layout layout, std::byte* to, core::Isa isa,
                const core::Parallel& parallel);

/// The layout that `join` gives.
inline Layout once_packed(Layout layout) {
  return layout == Layout::kStrided ? Layout::kPacked : layout;
}

/// Packs the rows of `parts`, one after another, as one weight [ΣN, K]. Each part is [N, K], and
/// all have the same type and once_packed layout. If there are several, only floats may be dense.
/// `memory` holds core::checked_bytes of the result, which shares its owner.
Tensor join(std::span<const Tensor> parts, const Buffer& memory);

}  // namespace atb::gemm
