#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "atb/tensor.h"
#include "core/shapes.h"

namespace atb::runtime {

/// A tensor as `setup` sees it: everything is known but its address. The default is absent.
struct Value {
  DataType dtype = DataType::kNone;
  Layout layout = Layout::kStrided;
  /// Which of the Builder's blocks of memory it lies in; −1 during shape inference.
  std::int32_t storage = -1;
  std::int64_t offset_bytes = 0;
  Dims shape{};
  Dims strides{};
  /// The elements, if they can be read now: for a constant, or an input that decides shapes.
  const void* known = nullptr;
  /// For messages. The text belongs to the operator being planned.
  std::string_view name{};

  bool present() const { return dtype != DataType::kNone; }
  std::size_t rank() const { return shape.size(); }
  std::int64_t size() const { return core::element_count(shape); }
  bool is_contiguous() const {
    return layout == Layout::kStrided && core::is_contiguous(shape, strides);
  }

  /// The same memory read another way, starting `offset` elements further on.
  Value view(const Dims& new_shape, const Dims& new_strides, std::int64_t offset = 0) const;
  /// The view that repeats this as the shape `to`, which it must broadcast to.
  Value broadcast_to(const Dims& to) const;
};

using Values = std::span<const Value>;

/// A tensor's type, shape and strides, with no storage and no known elements.
Value value_of(const Tensor& tensor, std::string_view name);
/// The same for a contiguous tensor.
Value value_of(const TensorDesc& desc, std::string_view name);

/// "'hidden' [128, 384]"
std::string describe(const Value& value);

/// The known elements of a list of i32 or i64. Throws if it has more than one axis.
std::vector<std::int64_t> known_integers(const Value& value);

}  // namespace atb::runtime
