#include "ops/sequences.h"

#include <algorithm>

#include "core/fail.h"

namespace atb::ops {

std::int64_t sequence_count(const runtime::Value& offsets) {
  if (!offsets.present()) return 1;
  if (offsets.rank() != 1 || offsets.shape[0] == 0) {
    core::refuse("offsets ", describe(offsets), " must have shape [sequences + 1]");
  }
  return offsets.shape[0] - 1;
}

Sequences::Sequences(const std::int32_t* offsets, std::int64_t count, std::int64_t rows,
                     std::string_view name)
    : offsets_(offsets), count_(count) {
  if (offsets == nullptr) {
    longest_ = count > 0 ? rows / count : 0;
    return;
  }
  for (std::int64_t s = 0; s <= count; ++s) {
    const std::int64_t least = s == count ? rows : s == 0 ? 0 : begin(s - 1);
    const std::int64_t most = s == 0 ? 0 : rows;
    if (begin(s) < least || begin(s) > most) {
      core::fail(ErrorCode::kOutOfRange, "offsets ", core::quote(name), " must rise from 0 to ",
                 rows, ", the number of rows, but element ", s, " is ", begin(s));
    }
    if (s > 0) longest_ = std::max(longest_, length(s - 1));
  }
}

std::int64_t Sequences::holding(std::int64_t row) const {
  return offsets_ == nullptr ? row / std::max<std::int64_t>(longest_, 1)
                             : std::upper_bound(offsets_, offsets_ + count_, row) - offsets_ - 1;
}

}  // namespace atb::ops
