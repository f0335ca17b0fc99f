// One head's keys and values in a paged cache, and writing them.
//
// A page is groups of 16 tokens. With P as the head size rounded up to a multiple of 16, a group is
// its keys as [P][16], then its values as [16][P], and for i8 the f32 scales of its keys and of its
// values. So scores come with a key in each lane, and results with an element in each lane.
#pragma once

#include <cstddef>
#include <cstdint>

#include "atb/data_type.h"
#include "core/isa.h"
#include "core/shapes.h"

namespace atb::kernels {

inline constexpr std::int64_t kGroupTokens = 16;

struct CacheFormat {
  DataType dtype;
  std::int64_t head_size;
  std::int64_t page_tokens;

  std::int64_t padded_size() const { return core::round_up(head_size, kGroupTokens); }
  /// The elements for each token.
  std::int64_t width() const {
    return 2 * padded_size() + (dtype == DataType::kI8 ? 2 * std::int64_t{sizeof(float)} : 0);
  }
};

/// One head of one sequence. `Byte` may be const.
template <class Byte>
struct CachedHead {
  CacheFormat format;
  Byte* first_page;
  std::int64_t page_bytes;
  const std::int32_t* pages;

  /// The group that holds a position, given the size of an element.
  Byte* group_of(std::int64_t position, std::int64_t element_bytes) const {
    const std::int64_t first = position % format.page_tokens / kGroupTokens * kGroupTokens;
    return first_page + pages[position / format.page_tokens] * page_bytes +
           first * format.width() * element_bytes;
  }
};

/// Consecutive tokens of one head. Strides count elements.
struct NewTokens {
  std::int64_t position;  ///< Of the first.
  std::int64_t count;
  const float* k;
  std::int64_t k_stride;
  const float* v;
  std::int64_t v_stride;
};

/// For i8, the largest magnitude of a key or value becomes 127; a NaN or ∞ makes its scale NaN.
void write_cache(core::Isa isa, const CachedHead<std::byte>& head, const NewTokens& tokens);

}  // namespace atb::kernels
