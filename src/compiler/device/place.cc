// Each local array goes to the nearest memory that still has room for it.
#include <algorithm>
#include <span>

#include "compiler/device/grid.h"
#include "core/shapes.h"

namespace atb::compiler::device {
namespace {

/// For each worker of a GPU, and for all workers of a group on a CPU, which share one stack.
constexpr std::int64_t kPrivateBytes = std::int64_t{16} << 10;
constexpr std::int64_t kStackBytes = std::int64_t{1} << 20;
/// Of a group's array that is worth keeping in the registers of its only worker.
constexpr std::int64_t kRegisterBytes = 256;
constexpr std::int64_t kSharedAlignment = 16;

/// The bytes that it takes, if they are known and at most `room`.
std::optional<std::int64_t> bytes_within(DataType type, std::span<const Index> shape,
                                         std::int64_t room) {
  std::int64_t bytes = core::element_bytes(type);
  for (const Index& size : shape) {
    if (!size.is_constant() || size.constant() > room || bytes > room) return std::nullopt;
    bytes *= std::max<std::int64_t>(size.constant(), 1);
  }
  return bytes <= room ? std::optional(bytes) : std::nullopt;
}

class Placer {
 public:
  Placer(Grid& grid, const core::DeviceTraits& traits)
      : grid_(grid),
        routine_(grid.routine),
        private_room_(traits.is_cpu ? kStackBytes / grid.workers : kPrivateBytes),
        // The generator may need a flag.
        shared_room_(traits.local_bytes - (routine_.trusted ? 0 : kSharedAlignment)) {}

  void run() {
    grid_.homes.resize(routine_.arrays.size());
    routine_.slots.clear();
    for (Array& array : routine_.arrays) array.slot = -1;
    survey(routine_.body, nullptr);
    visit(routine_.body, false);
  }

 private:
  /// True if an element's first index is the number of the worker that touches it.
  bool is_own(const Access& access, const Range* workers) const {
    return workers != nullptr && workers->begin == Index(0) && workers->step == 1 &&
           workers->most().value_or(grid_.workers + 1) <= grid_.workers && !access.at.empty() &&
           access.at[0] == Index::of(workers->var);
  }

  void survey(const Block& block, const Range* workers) {
    for (const Stmt& stmt : block) {
      for_each_access(stmt, [&](const Access& access, bool /*writes*/) {
        used_.insert(access.array);
        if (!is_own(access, workers)) crossed_.insert(access.array);
      });
      survey(stmt.body, stmt.is_loop(LoopKind::kWorkers) ? stmt.ranges.data() : workers);
    }
  }

  void visit(const Block& block, bool in_worker) {
    for (const Stmt& stmt : block) {
      if (stmt.kind == Stmt::Kind::kLocal && used_.contains(stmt.target.array)) {
        const Home home = grid_.homes[stmt.target.array] = settle(stmt.target.array, in_worker);
        Array& array = routine_.arrays[stmt.target.array];
        array.slot = static_cast<std::int32_t>(routine_.slots.size());
        routine_.slots.push_back({array.dtype, true, in_worker || home.space == Space::kPrivate});
      }
      visit(stmt.body, in_worker || stmt.is_loop(LoopKind::kWorkers));
    }
  }

  Home settle(ArrayId id, bool in_worker) {
    const Array& array = routine_.arrays[id];
    const std::int64_t element = core::element_bytes(array.dtype);
    const bool is_parted = !in_worker && !crossed_.contains(id);
    if (in_worker || is_parted ||
        (grid_.workers == 1 && bytes_within(array.dtype, array.shape, kRegisterBytes))) {
      const auto shape = std::span(array.shape).subspan(is_parted ? 1 : 0);
      if (const auto bytes = bytes_within(array.dtype, shape, private_room_)) {
        private_room_ -= *bytes;
        if (is_parted) change_accesses(routine_.body, id, [](Access& each) { each.at[0] = 0; });
        return {Space::kPrivate, *bytes / element};
      }
    }
    if (in_worker) return {Space::kWorkerScratch};
    const auto bytes = bytes_within(array.dtype, array.shape, shared_room_);
    if (!bytes) return {Space::kGroupScratch};
    shared_room_ -= core::round_up(*bytes, kSharedAlignment);
    return {Space::kShared, *bytes / element};
  }

  Grid& grid_;
  Routine& routine_;
  std::int64_t private_room_;
  std::int64_t shared_room_;
  std::set<ArrayId> used_;
  std::set<ArrayId> crossed_;  ///< Those with an element that more than one worker may touch.
};

}  // namespace

void place(Grid& grid, const core::DeviceTraits& traits) { Placer(grid, traits).run(); }

}  // namespace atb::compiler::device
