// Spreading a tensor's elements over threads as 2-D blocks, for kernels that treat all alike.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/parallel.h"
#include "core/shapes.h"

namespace atb::runtime {

/// A shape or strides, split into the last two axes and those before them.
struct Planes {
  /// Axes that `dims` lacks get the value `missing`.
  Planes(const Dims& dims, std::int64_t missing)
      : outer(core::sub_dims(dims, 0, std::max<std::size_t>(dims.size(), 2) - 2)),
        row(dims.size() > 1 ? dims[dims.size() - 2] : missing),
        col(dims.empty() ? missing : dims.back()) {}

  Dims outer;
  std::int64_t row;
  std::int64_t col;
};

/// rows × cols elements of one plane, starting at (row, col).
struct Block {
  std::int64_t plane;
  std::int64_t row;
  std::int64_t col;
  std::int64_t rows;
  std::int64_t cols;

  /// Of the first element, in a tensor with these strides.
  std::int64_t offset(const Planes& shape, const Planes& strides) const {
    const std::int64_t start = plane == 0 ? 0 : core::offset_of(plane, shape.outer, strides.outer);
    return start + row * strides.row + col * strides.col;
  }
};

/// Calls f(block) on blocks that cover a shape. Threads get equal runs of elements, so one long row
/// spreads as well as many short ones. `cost` is that of an element, as for Parallel::ranges.
template <class F>
void for_each_block(const core::Parallel& parallel, const Planes& shape, std::int64_t cost,
                    const F& f) {
  // Whole cache lines, so that threads do not write to the same one.
  constexpr std::int64_t kRun = 64;
  const std::int64_t size = core::element_count(shape.outer) * shape.row * shape.col;
  parallel.ranges(
      core::ceil_div(size, kRun), cost * kRun, [&](std::int64_t begin, std::int64_t end) {
        const std::int64_t first = begin * kRun;
        Block block{};
        if (first != 0) {
          block.plane = first / shape.col / shape.row;
          block.row = first / shape.col % shape.row;
          block.col = first % shape.col;
        }
        for (std::int64_t left = std::min(end * kRun, size) - first; left > 0; block.col = 0) {
          block.cols = std::min(shape.col - block.col, left);
          block.rows = block.cols == shape.col ? shape.row - block.row : 1;
          if (block.rows * block.cols > left) block.rows = left / block.cols;
          f(block);
          left -= block.rows * block.cols;
          block.row += block.rows;
          if (block.row == shape.row) {
            block.row = 0;
            ++block.plane;
          }
        }
      });
}

}  // namespace atb::runtime
