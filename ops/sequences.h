// Unpadded sequences: the rows of one tensor, divided by offsets.
#pragma once

#include <cstdint>
#include <string_view>

#include "runtime/value.h"

namespace atb::ops {

/// How many sequences the offsets input stands for: 1 if it is absent. Throws unless it is [n + 1].
std::int64_t sequence_count(const runtime::Value& offsets);

/// The offsets of a running step, checked.
class Sequences {
 public:
  /// `offsets` is contiguous, or null for `count` sequences of one length. Throws kOutOfRange,
  /// naming the tensor `name`, unless they rise from 0 to `rows`.
  Sequences(const std::int32_t* offsets, std::int64_t count, std::int64_t rows,
            std::string_view name);

  std::int64_t begin(std::int64_t s) const {
    return offsets_ != nullptr ? offsets_[s] : s * longest_;
  }
  std::int64_t length(std::int64_t s) const { return begin(s + 1) - begin(s); }
  std::int64_t longest() const { return longest_; }
  /// The sequence that a row belongs to.
  std::int64_t holding(std::int64_t row) const;

 private:
  const std::int32_t* offsets_;
  std::int64_t count_;
  std::int64_t longest_ = 0;
};

}  // namespace atb::ops
