#include "gemm/pack.h"

#include <algorithm>
#include <cstring>

#include "core/isa.h"
#include "core/shapes.h"
#include "kernels/copy.h"

namespace atb::gemm {

using core::kPanelWidth;

Tensor pack(std::span<const Tensor> parts, const Buffer& memory) {
  const DataType dtype = parts[0].dtype();
  const std::int64_t element = core::element_bytes(dtype);
  const std::int64_t depth = parts[0].shape()[1];
  std::int64_t total = 0;
  for (const Tensor& part : parts) total += part.shape()[0];
  Tensor packed(dtype, {total, depth}, memory.data(),
                {.owner = memory.owner(), .layout = Layout::kPacked});
  if (packed.size() == 0) return packed;

  // The element at which a row starts in a packed weight.
  const auto start_of = [&](std::int64_t row) {
    return row / kPanelWidth * kPanelWidth * depth + row % kPanelWidth;
  };
  auto* const to = static_cast<std::byte*>(memory.data());
  if (total % kPanelWidth != 0) {
    std::memset(to + start_of(total - total % kPanelWidth) * element, 0,
                static_cast<std::size_t>(kPanelWidth * depth * element));
  }
  const kernels::CopyKernel copy = kernels::copy_kernel(core::choose_isa({}), size_of(dtype));
  std::int64_t done = 0;
  for (const Tensor& part : parts) {
    const bool dense = part.layout() == Layout::kStrided;
    for (std::int64_t row = 0; row < part.shape()[0];) {
      // As many rows as lie in one panel on each side.
      const std::int64_t used = std::max(done % kPanelWidth, dense ? 0 : row % kPanelWidth);
      const std::int64_t count = std::min(kPanelWidth - used, part.shape()[0] - row);
      copy({.from = static_cast<const std::byte*>(part.data()) +
                    (dense ? row * part.strides()[0] : start_of(row)) * element,
            .from_row_stride = dense ? part.strides()[1] : kPanelWidth,
            .from_col_stride = dense ? part.strides()[0] : 1,
            .to = to + start_of(done) * element,
            .to_row_stride = kPanelWidth,
            .to_col_stride = 1,
            .rows = depth,
            .cols = count});
      row += count;
      done += count;
    }
  }
  return packed;
}

}  // namespace atb::gemm
