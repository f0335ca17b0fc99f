#include <algorithm>
#include <utility>

#include "compiler/bounds.h"
#include "compiler/passes/passes.h"

namespace atb::compiler {
namespace {

/// A constant size makes better code. A larger one shrinks where the tensor is smaller than a tile.
constexpr std::int64_t kLargestFixedSize = 512;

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

/// Has bounds that end at `count` end at the least of `counts`, which later passes can see through.
void expand(std::vector<Index>& bounds, Var count, const std::vector<Index>& counts) {
  std::vector<Index> expanded;
  for (const Index& bound : bounds) {
    for (const Index& each : counts) expanded.push_back(bound.with(count, each));
  }
  drop_greater(expanded);
  bounds = std::move(expanded);
}

class Inference {
 public:
  explicit Inference(Routine& routine) : routine_(routine) {}

  void run() {
    visit(routine_.body);
    for (const auto& [size, counts] : sizes_) {
      const auto fixed = std::ranges::find_if(counts, &Index::is_constant);
      if (fixed == counts.end()) continue;
      const std::int64_t most = std::max<std::int64_t>(fixed->constant(), 0);
      if (size->is_constant()) {
        *size = std::min(most, size->constant());
      } else if (most <= kLargestFixedSize) {
        *size = most;
      } else {
        const Var least = routine_.add_variable("size", Variable::Kind::kDerived);
        routine_.prologue.push_back(Stmt::let(least, Compute::least({*size, most})));
        *size = Index::of(least);
      }
    }
  }

 private:
  /// From the innermost and the last, since what an array needs depends on what its readers need.
  void visit(Block& block) {
    for (Stmt& stmt : block) visit(stmt.body);
    for (auto at = std::ssize(block); at-- > 0;) {
      if (block[at].kind != Stmt::Kind::kLocal) continue;
      const ArrayId id = block[at].target.array;
      Array& array = routine_.arrays[id];
      const std::vector<Array::Window> windows = std::exchange(array.windows, {});
      for (std::size_t axis = 0; axis < windows.size(); ++axis) {
        const Need need = need_of(std::span(block).subspan(at + 1), id, axis, array.shape[axis]);
        settle(block, windows[axis], need);
        if (array.lies_in == kNoArray) {
          change_accesses(block, id,
                          [&](Access& access) { access.at[axis] = access.at[axis] - need.first; });
        }
        block.insert(block.begin() + at + 1,
                     Stmt::let(windows[axis].count, Compute::least(need.counts)));
        sizes_.emplace_back(&array.shape[axis], need.counts);
      }
      if (array.lies_in == kNoArray) continue;
      block.erase(block.begin() + at);
      change_accesses(block, id, [&](Access& access) { access.array = array.lies_in; });
    }
  }

  void settle(Block& block, const Array::Window& window, const Need& need) {
    substitute(block, window.first, need.first);
    for_each_stmt(block, [&](Stmt& stmt) {
      for (Range& range : stmt.ranges) expand(range.ends, window.count, need.counts);
    });
    for (auto& [size, counts] : sizes_) expand(counts, window.count, need.counts);
  }

  Routine& routine_;
  /// Each axis, and what it needs. That may depend on a window around it, which comes later.
  std::vector<std::pair<Index*, std::vector<Index>>> sizes_;
};

}  // namespace

void infer_bounds(Routine& routine) { Inference(routine).run(); }

}  // namespace atb::compiler
