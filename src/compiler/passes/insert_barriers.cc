#include <algorithm>
#include <numeric>

#include "compiler/passes/passes.h"

namespace atb::compiler {
namespace {

using Kind = Stmt::Kind;

struct Touch {
  ArrayId array;
  bool writes;
  /// None for an axis where it may be anywhere.
  std::vector<std::optional<Index>> at;
  friend bool operator==(const Touch&, const Touch&) = default;
};
using Touches = std::vector<Touch>;

struct Summary {
  Touches exposed{};   ///< May happen before its first barrier.
  Touches pending{};   ///< Started, and may still be running at its end.
  bool waits = false;  ///< It always passes a barrier.
};

void add(Touches& to, const Touches& more) {
  for (const Touch& touch : more) {
    if (std::ranges::count(to, touch) == 0) to.push_back(touch);
  }
}

/// From outside a statement, the variables in it may have any value.
void forget(Touches& touches, const Stmt& stmt) {
  const auto blur = [&](const Stmt& each) {
    for (const Var var : defined_by(each)) {
      for (Touch& touch : touches) {
        for (std::optional<Index>& at : touch.at) {
          if (at && at->uses(var)) at.reset();
        }
      }
    }
  };
  blur(stmt);
  for_each_stmt(stmt.body, blur);
}

/// True if no integers make it 0, as with 1 − 2·half.
bool never_zero(const Index& index) {
  const auto magnitude = [](std::int64_t value) {
    const auto bits = static_cast<std::uint64_t>(value);
    return value < 0 ? -bits : bits;
  };
  std::uint64_t divisor = 0;
  for (const Index::Term& term : index.terms()) divisor = std::gcd(divisor, magnitude(term.factor));
  return divisor == 0 ? index.constant() != 0 : magnitude(index.constant()) % divisor != 0;
}

class Inserter {
 public:
  Inserter(const Routine& routine, bool lets_lag) : routine_(routine), lets_lag_(lets_lag) {}

  Summary visit(Block& block) const {
    Summary whole;
    for (auto stmt = block.begin(); stmt != block.end(); ++stmt) {
      const Summary next = visit(*stmt);
      const bool needs_barrier = conflict(whole.pending, next.exposed);
      if (needs_barrier) stmt = block.insert(stmt, {.kind = Kind::kBarrier}) + 1;
      if (!whole.waits && !needs_barrier) add(whole.exposed, next.exposed);
      if (needs_barrier || next.waits) {
        whole.pending.clear();
        whole.waits = true;
      }
      add(whole.pending, next.pending);
    }
    return whole;
  }

 private:
  Summary visit(Stmt& stmt) const {
    if (stmt.kind == Kind::kBarrier) return {.waits = true};
    if (stmt.is_serial() || stmt.kind == Kind::kIf) {
      Summary body = visit(stmt.body);
      forget(body.exposed, stmt);
      forget(body.pending, stmt);
      // One iteration may leave running what the next depends on.
      if (stmt.is_serial() && stmt.ranges[0].most() != 1 && conflict(body.pending, body.exposed)) {
        stmt.body.insert(stmt.body.begin(), {.kind = Kind::kBarrier});
        body.exposed.clear();
      }
      add(body.exposed, own_touches(stmt));
      return {body.exposed, body.pending};
    }
    if (stmt.is_loop(LoopKind::kGroups)) visit(stmt.body);
    Touches all = own_touches(stmt);
    for_each_stmt(stmt.body, [&](const Stmt& inner) { add(all, own_touches(inner)); });
    forget(all, stmt);
    const bool started = stmt.kind == Kind::kAsync || stmt.is_loop(LoopKind::kWorkers) ||
                         (lets_lag_ && stmt.kind == Kind::kLet);
    return {all, started ? all : Touches()};
  }

  Touches own_touches(const Stmt& stmt) const {
    Touches touches;
    for_each_access(stmt, [&](const Access& access, bool writes) {
      const std::int32_t slot = routine_.arrays[access.array].slot;
      if (slot >= 0 && routine_.slots[slot].per_worker) return;
      touches.push_back({access.array, writes, {access.at.begin(), access.at.end()}});
    });
    return touches;
  }

  bool conflict(const Touch& a, const Touch& b) const {
    if (!a.writes && !b.writes) return false;
    if (a.array != b.array) {
      const std::int32_t slot = routine_.arrays[a.array].slot;
      return slot >= 0 && slot == routine_.arrays[b.array].slot;
    }
    return std::ranges::equal(a.at, b.at, [](const auto& first, const auto& second) {
      return !first || !second || !never_zero(*first - *second);
    });
  }

  bool conflict(const Touches& first, const Touches& second) const {
    return std::ranges::any_of(first, [&](const Touch& a) {
      return std::ranges::any_of(second, [&](const Touch& b) { return conflict(a, b); });
    });
  }

  const Routine& routine_;
  bool lets_lag_;
};

}  // namespace

void insert_barriers(Routine& routine) { Inserter(routine, false).visit(routine.body); }

void insert_device_barriers(Routine& routine) { Inserter(routine, true).visit(routine.body); }

}  // namespace atb::compiler
