#include "core/shapes.h"

#include <algorithm>

#include "core/fail.h"
#include "core/packed_format.h"

namespace atb::core {

std::int64_t checked_bytes(DataType type, const Dims& shape, Layout layout) {
  std::int64_t bytes = element_bytes(type);
  if (bytes == 0) refuse("a tensor needs a data type such as f32, but has ", type);
  bool empty = false;
  for (const std::int64_t size : shape) {
    if (size < 0) refuse("shape ", shape, " has a negative size");
    if (size == 0) {
      empty = true;
    } else if (__builtin_mul_overflow(bytes, size, &bytes) || bytes > kMaxTensorBytes) {
      fail(ErrorCode::kLimitExceeded, "a tensor of ", type, " ", shape,
           " is past the limit of 2^47 bytes");
    }
  }
  if (layout != Layout::kStrided) return checked_packed_bytes(type, shape, layout);
  return empty ? 0 : bytes;
}

Dims sub_dims(const Dims& dims, std::size_t first, std::size_t last) {
  return Dims(std::span(dims.begin() + first, dims.begin() + last));
}

Dims contiguous_strides(const Dims& shape) {
  Dims strides = shape;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    strides[axis] = stride;
    if (__builtin_mul_overflow(stride, std::max<std::int64_t>(shape[axis], 1), &stride)) {
      fail(ErrorCode::kLimitExceeded, "a tensor of shape ", shape,
           " is past the limit of 2^47 bytes");
    }
  }
  return strides;
}

bool is_contiguous(const Dims& shape, const Dims& strides) {
  bool dense = true;
  std::int64_t stride = 1;
  for (std::size_t axis = shape.size(); axis-- > 0;) {
    dense = dense && (shape[axis] == 1 || strides[axis] == stride);
    stride *= shape[axis];
  }
  return dense || stride == 0;
}

std::size_t resolve_axis(std::int64_t axis, std::size_t rank) {
  const auto count = static_cast<std::int64_t>(rank);
  if (count == 0) refuse("axis ", axis, " is out of range: a tensor of rank 0 has no axes");
  if (axis < -count || axis >= count) {
    refuse("axis ", axis, " is out of range for rank ", rank, ", which takes ", -count, " to ",
           count - 1);
  }
  return static_cast<std::size_t>(axis < 0 ? axis + count : axis);
}

std::optional<Dims> broadcast_shapes(const Dims& a, const Dims& b) {
  const Dims& shorter = a.size() < b.size() ? a : b;
  Dims result = a.size() < b.size() ? b : a;
  const std::size_t skipped = result.size() - shorter.size();
  for (std::size_t axis = 0; axis < shorter.size(); ++axis) {
    std::int64_t& size = result[skipped + axis];
    if (size == 1) {
      size = shorter[axis];
    } else if (shorter[axis] != 1 && shorter[axis] != size) {
      return std::nullopt;
    }
  }
  return result;
}

Dims broadcast_strides(const Dims& shape, const Dims& strides, const Dims& to) {
  Dims result = to;
  const std::size_t added = to.size() - shape.size();
  for (std::size_t axis = 0; axis < to.size(); ++axis) {
    const bool repeated = axis < added || shape[axis - added] != to[axis];
    result[axis] = repeated ? 0 : strides[axis - added];
  }
  return result;
}

std::optional<Dims> reshape_strides(const Dims& shape, const Dims& strides, const Dims& to) {
  if (is_contiguous(shape, strides)) return contiguous_strides(to);
  // Each merged axis is one evenly spaced run. The new axes must cut the runs without joining two.
  Dims runs = shape;
  Dims run_strides = strides;
  coalesce(runs, {&run_strides, 1});
  Dims result = to;
  std::size_t run = runs.size();
  std::int64_t left = 1;
  std::int64_t stride = 1;
  for (std::size_t axis = to.size(); axis-- > 0;) {
    if (left == 1 && to[axis] != 1) {
      --run;
      left = runs[run];
      stride = run_strides[run];
    }
    if (left % to[axis] != 0) return std::nullopt;
    result[axis] = stride;
    left /= to[axis];
    stride *= to[axis];
  }
  return result;
}

void coalesce(Dims& shape, std::span<Dims> strides) {
  std::size_t kept = 0;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t size = shape[axis];
    if (size == 1) continue;
    const bool merges = kept > 0 && std::all_of(strides.begin(), strides.end(), [&](const Dims& s) {
                          return s[kept - 1] == s[axis] * size;
                        });
    if (merges) {
      shape[kept - 1] *= size;
    } else {
      shape[kept++] = size;
    }
    for (Dims& s : strides) s[kept - 1] = s[axis];
  }
  while (shape.size() > kept) {
    shape.pop_back();
    for (Dims& s : strides) s.pop_back();
  }
}

ByteRange byte_range(DataType type, const Dims& shape, const Dims& strides, Layout layout) {
  if (layout != Layout::kStrided) return {0, checked_bytes(type, shape, layout)};
  if (element_count(shape) == 0) return {};
  const std::int64_t element = element_bytes(type);
  ByteRange range{0, element};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    std::int64_t reach = 0;
    const bool fits = !__builtin_mul_overflow((shape[axis] - 1) * element, strides[axis], &reach) &&
                      reach >= -kMaxTensorBytes && reach <= kMaxTensorBytes;
    if (fits) (reach < 0 ? range.first : range.last) += reach;
    if (!fits || range.last - range.first > kMaxTensorBytes) {
      fail(ErrorCode::kLimitExceeded, "a tensor of ", type, " ", shape, " with strides ", strides,
           " spans more than the limit of 2^47 bytes");
    }
  }
  return range;
}

}  // namespace atb::core
