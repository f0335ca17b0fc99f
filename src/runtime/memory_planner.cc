#include "runtime/memory_planner.h"

#include <algorithm>
#include <map>
#include <set>
#include <tuple>
#include <vector>

namespace atb::runtime {
namespace {

/// A block's birth or death.
struct Event {
  std::int32_t step;
  bool dies;
  std::size_t block;
};

/// By step, births first. Within a step the longest-lived is born first and so lies lowest, which
/// leaves the short-lived ones next to each other and to the free end.
std::vector<Event> timeline(std::span<const Block> blocks) {
  std::vector<Event> events;
  events.reserve(2 * blocks.size());
  for (std::size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].bytes == 0) continue;
    events.push_back({blocks[i].first_step, false, i});
    events.push_back({blocks[i].last_step, true, i});
  }
  const auto key = [&](const Event& event) {
    return std::tuple(event.step, event.dies, -blocks[event.block].last_step, event.block);
  };
  std::sort(events.begin(), events.end(),
            [&](const Event& a, const Event& b) { return key(a) < key(b); });
  return events;
}

/// Best fit among the holes below `top`, above which all is free.
class Arena {
 public:
  std::int64_t take(std::int64_t bytes) {
    const auto fit = by_size_.lower_bound({bytes, 0});
    if (fit == by_size_.end()) {
      top_ += bytes;
      return top_ - bytes;
    }
    const auto [size, offset] = *fit;
    remove(offset, size);
    if (size > bytes) insert(offset + bytes, size - bytes);
    return offset;
  }

  void give_back(std::int64_t offset, std::int64_t bytes) {
    if (const auto after = by_offset_.find(offset + bytes); after != by_offset_.end()) {
      bytes += after->second;
      remove(after->first, after->second);
    }
    if (auto before = by_offset_.lower_bound(offset); before != by_offset_.begin()) {
      const auto [start, size] = *--before;
      if (start + size == offset) {
        remove(start, size);
        offset = start;
        bytes += size;
      }
    }
    if (offset + bytes == top_) {
      top_ = offset;
    } else {
      insert(offset, bytes);
    }
  }

  std::int64_t top() const { return top_; }

 private:
  void insert(std::int64_t offset, std::int64_t size) {
    by_offset_.emplace(offset, size);
    by_size_.emplace(size, offset);
  }
  void remove(std::int64_t offset, std::int64_t size) {
    by_offset_.erase(offset);
    by_size_.erase({size, offset});
  }

  std::int64_t top_ = 0;
  std::map<std::int64_t, std::int64_t> by_offset_;
  std::set<std::pair<std::int64_t, std::int64_t>> by_size_;
};

}  // namespace

std::int64_t place_blocks(std::span<Block> blocks) {
  Arena arena;
  std::int64_t span = 0;
  for (const Event& event : timeline(blocks)) {
    Block& block = blocks[event.block];
    if (event.dies) {
      arena.give_back(block.offset, block.bytes);
    } else {
      block.offset = arena.take(block.bytes);
      span = std::max(span, arena.top());
    }
  }
  return span;
}

std::int64_t peak_bytes(std::span<const Block> blocks) {
  std::int64_t alive = 0;
  std::int64_t peak = 0;
  for (const Event& event : timeline(blocks)) {
    alive += event.dies ? -blocks[event.block].bytes : blocks[event.block].bytes;
    peak = std::max(peak, alive);
  }
  return peak;
}

}  // namespace atb::runtime
