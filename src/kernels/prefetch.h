#pragma once

#include <cstdint>

namespace atb::kernels {

inline constexpr std::int64_t kLineBytes = 64;

/// Asks for a cache line to be brought into L2. The address is an integer because it need not be
/// valid. Any function that does nothing else must be inlined too, or GCC drops the call.
[[gnu::always_inline]] inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is read through it.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

/// The same for `rows` runs of `bytes`, which start `stride` bytes apart.
[[gnu::always_inline]] inline void prefetch_rows(const void* first, std::int64_t stride,
                                                 std::int64_t rows, std::int64_t bytes) {
  for (std::int64_t row = 0; row < rows; ++row) {
    for (std::int64_t i = 0; i < bytes; i += kLineBytes) {
      prefetch(reinterpret_cast<std::uintptr_t>(first) +
               static_cast<std::uintptr_t>(row * stride + i));
    }
  }
}

}  // namespace atb::kernels
