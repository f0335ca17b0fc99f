#include <algorithm>
#include <map>

#include "compiler/passes/passes.h"

namespace atb::compiler {
namespace {

class Allocator {
 public:
  explicit Allocator(Routine& routine) : routine_(routine) {}

  /// An array is alive from its declaration to the last statement of that block which uses it.
  void visit(const Block& block, Slot where) {
    std::map<ArrayId, const Stmt*> last_user;
    for (const Stmt& stmt : block) {
      if (stmt.kind == Stmt::Kind::kLocal) last_user[stmt.target.array] = &stmt;
      if (last_user.empty()) continue;
      const Uses uses(stmt);
      for (auto& [id, user] : last_user) {
        if (uses.reads.contains(id) || uses.writes.contains(id)) user = &stmt;
      }
    }
    for (const Stmt& stmt : block) {
      if (stmt.kind == Stmt::Kind::kLocal) take(routine_.arrays[stmt.target.array], where);
      const bool started = stmt.kind == Stmt::Kind::kAsync || stmt.is_loop(LoopKind::kWorkers);
      visit(stmt.body, {.per_group = where.per_group || stmt.is_loop(LoopKind::kGroups),
                        .per_worker = where.per_worker || started});
      for (const auto& [id, user] : last_user) {
        if (user == &stmt) free_.push_back(routine_.arrays[id].slot);
      }
    }
  }

 private:
  void take(Array& array, Slot wanted) {
    wanted.dtype = array.dtype;
    const auto fits = [&](std::int32_t slot) { return routine_.slots[slot] == wanted; };
    // One that has held this shape need not grow.
    auto found = std::ranges::find_if(free_, [&](std::int32_t slot) {
      return fits(slot) && std::ranges::any_of(routine_.arrays, [&](const Array& other) {
               return other.slot == slot && other.shape == array.shape;
             });
    });
    if (found == free_.end()) found = std::ranges::find_if(free_, fits);
    if (found == free_.end()) {
      array.slot = static_cast<std::int32_t>(routine_.slots.size());
      routine_.slots.push_back(wanted);
    } else {
      array.slot = *found;
      free_.erase(found);
    }
  }

  Routine& routine_;
  std::vector<std::int32_t> free_;
};

}  // namespace

void allocate(Routine& routine) { Allocator(routine).visit(routine.body, {}); }

}  // namespace atb::compiler
