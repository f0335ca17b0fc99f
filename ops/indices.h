// Indices held in a tensor, which a step checks before it uses any.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops {

/// `indices` in the form that Indices reads.
runtime::Value contiguous_indices(runtime::Builder& builder, const runtime::Value& indices);

/// Throws for `index`, which is element `i` of `indices` and lies outside that axis of `table`.
[[noreturn]] void refuse_index(const runtime::Value& indices, std::int64_t i, std::int64_t index,
                               const runtime::Value& table, std::size_t axis);

/// Contiguous indices into one axis of a table.
class Indices {
 public:
  Indices(const runtime::Value& indices, const runtime::Value& table, std::size_t axis)
      : indices_(indices), table_(table), axis_(axis) {}

  /// Checks all of them, and then calls f(position), where position(i) is index i counted from the
  /// start of the axis.
  template <class F>
  void checked(const std::byte* data, const F& f) const {
    if (indices_.dtype == DataType::kI32) {
      checked_as(reinterpret_cast<const std::int32_t*>(data), f);
    } else {
      checked_as(reinterpret_cast<const std::int64_t*>(data), f);
    }
  }

 private:
  template <class Index, class F>
  void checked_as(const Index* data, const F& f) const {
    const std::int64_t size = table_.shape[axis_];
    const std::int64_t count = indices_.size();
    const auto width = static_cast<std::uint64_t>(size);
#pragma GCC unroll 4
    for (std::int64_t i = 0; i < count; ++i) {
      // Both bounds in one comparison: what is below −size wraps round.
      if (static_cast<std::uint64_t>(data[i]) + width >= 2 * width) {
        refuse_index(indices_, i, data[i], table_, axis_);
      }
    }
    f([data, size](std::int64_t i) { return data[i] + (data[i] < 0 ? size : 0); });
  }

  runtime::Value indices_;
  runtime::Value table_;
  std::size_t axis_;
};

}  // namespace atb::ops
