// Ranking the elements of a line of floats.
#pragma once

#include <bit>
#include <cmath>
#include <cstdint>
#include <span>

namespace atb::kernels {

/// An element and its index, as a number that is greater if the element is, or if it is equal and
/// comes earlier. NaN is the greatest, and the two zeros are equal.
class Rank {
 public:
  Rank() = default;
  /// With `reversed`, the lesser element has the greater rank.
  Rank(float value, std::int64_t index, bool reversed = false) {
    const auto bits = std::bit_cast<std::uint32_t>(value + 0.0F);
    const std::uint32_t order = std::isnan(value) ? ~0U : bits ^ ((0U - (bits >> 31U)) | 1U << 31U);
    number_ = std::uint64_t{reversed ? ~order : order} << 32U | ~static_cast<std::uint32_t>(index);
  }

  std::int64_t index() const { return ~static_cast<std::uint32_t>(number_); }
  friend auto operator<=>(Rank, Rank) = default;

 private:
  std::uint64_t number_;
};

/// Fills `best` with the greatest ranks of `length` elements, in descending order. There are at
/// least as many elements as `best` holds, and fewer than 2^32.
void select_greatest(const float* x, std::int64_t stride, std::int64_t length, bool reversed,
                     std::span<Rank> best);

}  // namespace atb::kernels
