#pragma once

#include <cstddef>
#include <cstdint>

namespace atb::kernels {

/// Where a 2-D block of elements lies. A row stride of 0 repeats one row.
struct ConstTile {
  const std::byte* data;
  std::int64_t row_bytes;
};

struct Tile {
  std::byte* data;
  std::int64_t row_bytes;
};

}  // namespace atb::kernels
