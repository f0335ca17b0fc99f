#include "kernels/select.h"

#include <algorithm>
#include <functional>

namespace atb::kernels {

// A heap of the best so far, with the worst of them on top. Most elements lose to that one.
void select_greatest(const float* x, std::int64_t stride, std::int64_t length, bool reversed,
                     std::span<Rank> best) {
  if (best.empty()) return;
  std::int64_t i = 0;
  for (Rank& rank : best) {
    rank = Rank(x[i * stride], i, reversed);
    ++i;
  }
  std::ranges::make_heap(best, std::greater());
  float worst = x[best.front().index() * stride];
  for (; i < length; ++i) {
    const float value = x[i * stride];
    if (reversed ? value >= worst : value <= worst) continue;
    const Rank rank(value, i, reversed);
    if (rank < best.front()) continue;  // One of the two is NaN.
    std::ranges::pop_heap(best, std::greater());
    best.back() = rank;
    std::ranges::push_heap(best, std::greater());
    worst = x[best.front().index() * stride];
  }
  std::ranges::sort(best, std::greater());
}

}  // namespace atb::kernels
