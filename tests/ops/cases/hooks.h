// The hooks that the cases of both attention operators use, as text and as plain functions.
#pragma once

#include <cstdint>

namespace atb::test {

inline constexpr const char* kScoreHook = "v1: 0.5 * score + (head + 1) * (key - query) / 64";
/// It leaves the first query of head 0 no key at all.
inline constexpr const char* kMaskHook = "v1: mod(key, 3) != head";

inline double hooked_score(double score, std::int64_t head, std::int64_t query, std::int64_t key) {
  return 0.5 * score + static_cast<double>((head + 1) * (key - query)) / 64;
}

inline bool hook_hides(std::int64_t head, std::int64_t key) { return key % 3 == head; }

}  // namespace atb::test
