#include <algorithm>
#include <utility>

#include "compiler/bounds.h"
#include "compiler/passes/passes.h"

namespace atb::compiler {
namespace {

/// Keeps those of `bounds` that `others` has too but for the constant, and takes the looser.
void keep_common(std::vector<Index>& bounds, const std::vector<Index>& others, bool upper) {
  std::vector<Index> common;
  for (const Index& bound : bounds) {
    for (const Index& other : others) {
      const Index gap = other - bound;
      if (gap.is_constant()) common.push_back((gap.constant() > 0) == upper ? other : bound);
    }
  }
  bounds = std::move(common);
}

struct Need {
  Index first;
  std::vector<Index> counts;  ///< The least holds.
};

/// What the statements that do not write the array read of one of its axes.
Need need_of(std::span<Stmt> users, ArrayId id, std::size_t axis, const Index& size) {
  std::vector<Index> lower;
  std::vector<Index> upper;
  bool seen = false;
  Scope::walk(users, [&](const Stmt& stmt, const Scope& scope) {
    if (stmt.target.array == id) return;
    for (const Access& read : stmt.value.operands) {
      if (read.array != id) continue;
      if (std::exchange(seen, true)) {
        keep_common(lower, scope.lower_bounds(read.at[axis]), false);
        keep_common(upper, scope.upper_bounds(read.at[axis]), true);
      } else {
        lower = scope.lower_bounds(read.at[axis]);
        upper = scope.upper_bounds(read.at[axis]);
      }
    }
  });
  Need need{.first = lower.empty() ? Index(0) : lower[0], .counts = {}};
  for (const Index& last : upper) need.counts.push_back(last + 1 - need.first);
  need.counts.push_back(size - need.first);
  drop_greater(need.counts);
  return need;
}

/// Has each loop that ends at `count` end at the least of `counts`, which later passes can see
/// through.
void expand_ends(Block& block, Var count, const std::vector<Index>& counts) {
  for_each_stmt(block, [&](Stmt& stmt) {
    for (Range& range : stmt.ranges) {
      std::vector<Index> ends;
      for (const Index& end : range.ends) {
        for (const Index& each : counts) ends.push_back(end.with(count, each));
      }
      drop_greater(ends);
      range.ends = std::move(ends);
    }
  });
}

void shift(Block& block, ArrayId id, std::size_t axis, const Index& first) {
  const auto move = [&](Access& access) {
    if (access.array == id && !access.at.empty()) access.at[axis] = access.at[axis] - first;
  };
  for_each_stmt(block, [&](Stmt& stmt) {
    move(stmt.target);
    std::ranges::for_each(stmt.value.operands, move);
  });
}

void visit(Routine& routine, Block& block) {
  for (Stmt& stmt : block) visit(routine, stmt.body);
  // From the last, since what an array needs depends on what is needed of its readers.
  for (auto at = std::ssize(block); at-- > 0;) {
    if (block[at].kind != Stmt::Kind::kLocal) continue;
    const ArrayId id = block[at].target.array;
    Array& array = routine.arrays[id];
    const std::vector<Array::Window> windows = std::exchange(array.windows, {});
    for (std::size_t axis = 0; axis < windows.size(); ++axis) {
      const Need need = need_of(std::span(block).subspan(at + 1), id, axis, array.shape[axis]);
      substitute(block, windows[axis].first, need.first);
      expand_ends(block, windows[axis].count, need.counts);
      shift(block, id, axis, need.first);
      block.insert(block.begin() + at + 1,
                   Stmt::let(windows[axis].count, Compute::least(need.counts)));

      Index& size = array.shape[axis];
      const auto fixed = std::ranges::find_if(need.counts, &Index::is_constant);
      if (fixed == need.counts.end()) continue;
      if (!size.is_constant() || fixed->constant() < size.constant()) {
        size = std::max<std::int64_t>(fixed->constant(), 0);
      }
    }
  }
}

}  // namespace

void infer_bounds(Routine& routine) { visit(routine, routine.body); }

}  // namespace atb::compiler
