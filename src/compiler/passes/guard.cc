#include <algorithm>
#include <map>

#include "compiler/bounds.h"
#include "compiler/passes/passes.h"

namespace atb::compiler {
namespace {

using Checks = std::map<const Stmt*, Block>;

void insert(Routine& routine, Block& block, Checks& checks) {
  Block guarded;
  for (Stmt& stmt : block) {
    insert(routine, stmt.body, checks);
    for (Stmt& check : checks[&stmt]) guarded.push_back(clone(routine, {std::move(check)})[0]);
    guarded.push_back(std::move(stmt));
  }
  block = std::move(guarded);
}

}  // namespace

void guard(Routine& routine) {
  if (routine.trusted) return;
  Checks checks;
  Scope::walk(routine.body, [&](const Stmt& stmt, const Scope& scope) {
    Block& needed = checks[&stmt];
    for_each_access(stmt, [&](const Access& access, bool /*writes*/) {
      for (std::size_t axis = 0; axis < access.at.size(); ++axis) {
        const Index& at = access.at[axis];
        const Index& size = routine.arrays[access.array].shape[axis];
        if (scope.never_negative(at) && scope.never_negative(size - 1 - at)) continue;
        const auto same = [&](const Stmt& check) {
          return check.target == access && check.axis == axis;
        };
        if (std::ranges::any_of(needed, same)) continue;
        needed.push_back(
            {.kind = Stmt::Kind::kCheck, .ranges = stmt.ranges, .target = access, .axis = axis});
      }
    });
  });
  insert(routine, routine.body, checks);
}

}  // namespace atb::compiler
