// Arithmetic on shapes and strides. Strides count elements.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "atb/tensor.h"

namespace atb::core {

inline constexpr std::int64_t kMaxTensorBytes = std::int64_t{1} << 47;

/// A packed weight is stored as panels of this many rows; see packed_format.h.
inline constexpr std::int64_t kPanelWidth = 16;

constexpr std::int64_t ceil_div(std::int64_t a, std::int64_t b) { return (a + b - 1) / b; }
constexpr std::int64_t round_up(std::int64_t a, std::int64_t b) { return ceil_div(a, b) * b; }

/// size_of, signed for use with strides.
inline std::int64_t element_bytes(DataType type) {
  return static_cast<std::int64_t>(size_of(type));
}

/// The bytes that a contiguous or packed tensor takes. Throws for a negative size, or if the sizes
/// other than 0 multiply to more than kMaxTensorBytes. After this, no product of them overflows.
std::int64_t checked_bytes(DataType type, const Dims& shape, Layout layout = Layout::kStrided);

/// The product of a checked shape's sizes.
inline std::int64_t element_count(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

/// dims[first], ..., dims[last − 1]
Dims sub_dims(const Dims& dims, std::size_t first, std::size_t last);

Dims contiguous_strides(const Dims& shape);

/// The strides of axes of size 1, and of empty tensors, do not count.
bool is_contiguous(const Dims& shape, const Dims& strides);

/// An axis in [−rank, rank) as one in [0, rank). Throws for any other.
std::size_t resolve_axis(std::int64_t axis, std::size_t rank);

/// The shape that both broadcast to, if there is one.
std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b);

/// The strides that read a tensor as the shape `to`, which it must broadcast to.
Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& to);

/// The strides that read a tensor's elements, in order, as the shape `to`, if no copy is needed.
std::optional<Dims> reshape_strides(const Dims& shape, const Dims& strides, const Dims& to);

/// Drops axes of size 1 and merges neighbours that every operand walks as one, so that a loop nest
/// is as shallow as it can be. Each of `strides` has the rank of `shape`, before and after.
void coalesce(Dims& shape, std::span<Dims> strides);

/// The offset of the element that is number `index` in row-major order.
inline std::int64_t offset_of(std::int64_t index, const Dims& shape, const Dims& strides) {
  std::int64_t offset = 0;
  for (std::size_t axis = shape.size(); axis-- > 1 && index != 0;) {
    offset += index % shape[axis] * strides[axis];
    index /= shape[axis];
  }
  return shape.empty() ? 0 : offset + index * strides[0];
}

/// The bytes that a tensor touches, relative to its address: [first, last).
struct ByteRange {
  std::int64_t first = 0;
  std::int64_t last = 0;
};
/// Throws if they span more than kMaxTensorBytes.
ByteRange byte_range(DataType type, const Dims& shape, const Dims& strides, Layout layout);

}  // namespace atb::core
