#pragma once

#include <cstdint>

#include "kernels/tile.h"

namespace atb::kernels {

/// A user's function of attention scores, which it changes in place.
class ScoreHook {
 public:
  /// Where a block of scores lies, in f32. The head is the same along a row. Of the positions of
  /// the query and the key, one is too, and the other has an element for each column.
  struct Positions {
    ConstTile head;
    ConstTile query;
    ConstTile key;
  };

  virtual ~ScoreHook() = default;
  virtual void apply(Tile scores, const Positions& positions, std::int64_t rows,
                     std::int64_t cols) const = 0;
};

/// Positions that are `row_stride` floats apart from one row to the next.
inline ConstTile positions_at(const float* data, std::int64_t row_stride) {
  return {reinterpret_cast<const std::byte*>(data), row_stride * std::int64_t{sizeof(float)}};
}

}  // namespace atb::kernels
