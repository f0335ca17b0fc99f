#pragma once

#include <cstdint>

namespace atb::kernels {

inline constexpr std::int64_t kLineBytes = 64;

/// As __builtin_prefetch numbers them.
enum class Cache : std::uint8_t { kL2 = 2, kL1 = 3 };

/// Asks for a line to be brought into a cache. The address is an integer because it need not be
/// valid. Any function that does nothing else must be inlined too, or GCC drops the call.
template <Cache kCache = Cache::kL2>
[[gnu::always_inline]] inline void prefetch(std::uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): nothing is read through it.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(kCache));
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

/// Walks through `bytes` of memory at an even pace, over a known number of turns.
class Prefetcher {
 public:
  Prefetcher(std::uintptr_t first, std::int64_t bytes, std::int64_t turns) : at_(first) {
    const std::int64_t per_turn = (bytes + turns - 1) / turns;
    lines_ = (per_turn + kLineBytes - 1) / kLineBytes;
    step_ = static_cast<std::uintptr_t>(lines_ > 1 ? (per_turn + lines_ - 1) / lines_ : per_turn);
  }

  /// A turn of at most one line, which may fall behind.
  [[gnu::always_inline]] void next() {
    prefetch(at_);
    at_ += step_;
  }

  /// A whole turn.
  [[gnu::always_inline]] void next_lines() {
    for (std::int64_t i = 0; i < lines_; ++i) next();
  }

 private:
  std::uintptr_t at_;
  std::uintptr_t step_;
  std::int64_t lines_;
};

}  // namespace atb::kernels
