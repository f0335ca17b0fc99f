#pragma once

#include <cstdint>

namespace atb::kernels {

/// The runs of elements that a kernel reduces or normalises, each on its own: either the rows or
/// the columns of a matrix whose elements are adjacent within a row. A line gives the same bits
/// either way, and whatever lines come with it.
struct Lines {
  bool columns = false;
  std::int64_t count = 0;
  std::int64_t length = 0;
  /// From one row of the input to the next, in elements.
  std::int64_t x_stride = 0;
  /// The same for an output of the input's shape. A reduction's results are adjacent.
  std::int64_t y_stride = 0;
};

}  // namespace atb::kernels
