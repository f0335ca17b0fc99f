#pragma once

#include <cstdint>

namespace atb::kernels {

/// Up to six rows, a constant distance apart, in three registers. Left to itself, GCC keeps an
/// offset for every row and unrolled step, and reloads them from the stack in the inner loop.
template <class T>
class RowCursor {
 public:
  /// `stride` counts elements.
  RowCursor(const T* first, std::int64_t stride)
      : low_(reinterpret_cast<std::uintptr_t>(first)),
        stride_(static_cast<std::uintptr_t>(stride) * sizeof(T)),
        high_(low_ + 3 * stride_) {}

  [[gnu::always_inline]] const T* at(int row, std::int64_t col) const {
    const std::uintptr_t start =
        (row < 3 ? low_ : high_) + static_cast<unsigned>(row % 3) * stride_;
    return reinterpret_cast<const T*>(start) + col;  // NOLINT(performance-no-int-to-ptr)
  }

  [[gnu::always_inline]] void advance(std::int64_t cols) {
    low_ += static_cast<std::uintptr_t>(cols) * sizeof(T);
    high_ += static_cast<std::uintptr_t>(cols) * sizeof(T);
  }

  /// Hides how the three are related from the optimiser.
  [[gnu::always_inline]] void pin() { asm volatile("" : "+r"(low_), "+r"(high_), "+r"(stride_)); }

 private:
  std::uintptr_t low_;
  std::uintptr_t stride_;
  std::uintptr_t high_;
};

}  // namespace atb::kernels
