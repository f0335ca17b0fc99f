#include "ops/slice_copy.h"

#include <algorithm>
#include <array>

#include "core/shapes.h"

namespace atb::ops {
namespace {

constexpr std::int64_t kPartElements = std::int64_t{1} << 17;

/// `dims` with `filler` in front until it has two entries.
Dims at_least_two(const Dims& dims, std::int64_t filler) {
  if (dims.size() >= 2) return dims;
  return {filler, dims.empty() ? 1 : dims[0]};
}

}  // namespace

SliceCopy::SliceCopy(core::Isa isa, DataType dtype, const Dims& shape, const Dims& from_strides,
                     const Dims& to_strides)
    : kernel_(kernels::copy_kernel(isa, size_of(dtype))),
      element_bytes_(core::element_bytes(dtype)) {
  Dims merged = shape;
  std::array strides{from_strides, to_strides};
  core::coalesce(merged, strides);
  shape_ = at_least_two(merged, 1);
  from_strides_ = at_least_two(strides[0], 0);
  to_strides_ = at_least_two(strides[1], 0);

  const std::int64_t size = core::element_count(shape);
  cut_axis_ = merged.size() >= 2 ? 0 : 1;
  part_size_ = core::ceil_div(shape_[cut_axis_], core::ceil_div(size, kPartElements));
  parts_ = core::ceil_div(shape_[cut_axis_], part_size_);
  if (parts_ == 1 && core::is_contiguous(shape, from_strides) &&
      core::is_contiguous(shape, to_strides)) {
    run_bytes_ = static_cast<std::size_t>(size * element_bytes_);
  }
}

void SliceCopy::copy_blocks(const std::byte* from, std::byte* to, std::int64_t part) const {
  const std::int64_t first = part * part_size_;
  from += first * from_strides_[cut_axis_] * element_bytes_;
  to += first * to_strides_[cut_axis_] * element_bytes_;
  Dims outer = shape_;
  outer[cut_axis_] = std::min(part_size_, shape_[cut_axis_] - first);

  const std::size_t row = outer.size() - 2;
  const std::int64_t rows = outer[row];
  const std::int64_t cols = outer[row + 1];
  outer.pop_back();
  outer.pop_back();
  const std::int64_t blocks = core::element_count(outer);
  for (std::int64_t block = 0; block < blocks; ++block) {
    kernel_({.from = from + core::offset_of(block, outer, from_strides_) * element_bytes_,
             .from_row_stride = from_strides_[row],
             .from_col_stride = from_strides_[row + 1],
             .to = to + core::offset_of(block, outer, to_strides_) * element_bytes_,
             .to_row_stride = to_strides_[row],
             .to_col_stride = to_strides_[row + 1],
             .rows = rows,
             .cols = cols});
  }
}

}  // namespace atb::ops
