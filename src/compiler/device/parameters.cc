#include <algorithm>

#include "compiler/device/grid.h"

namespace atb::compiler::device {

Parameters::Parameters(const Grid& grid) {
  const Routine& routine = grid.routine;
  Uses uses(Stmt::loop_over({.begin = grid.groups.begin}, LoopKind::kGroups, routine.body));
  const auto add_size = [&](const Index& size) {
    for (const Index::Term& term : size.terms()) uses.variables.insert(term.var);
  };
  for_each_stmt(routine.body, [&](const Stmt& stmt) {
    if (stmt.kind != Stmt::Kind::kCheck) return;
    reports = true;
    uses.variables.insert(stmt.var);
    if (stmt.guards()) add_size(routine.arrays[stmt.target.array].shape[stmt.axis]);
  });
  uses.reads.merge(uses.writes);
  for (const ArrayId id : uses.reads) {
    std::ranges::for_each(routine.arrays[id].shape, add_size);
    const Space space = grid.homes[id].space;
    if (space == Space::kShared || space == Space::kPrivate) continue;
    (routine.arrays[id].role == Array::Role::kParam ? floats : arrays).push_back(id);
  }
  for (const Var var : uses.variables) {
    if (routine.variables[var].kind != Variable::Kind::kRunning) integers.push_back(var);
  }
  if (count() > kMostParameters) table.swap(integers);
}

std::size_t Parameters::count() const {
  const std::size_t addresses = arrays.size() + (reports ? 1 : 0) + (table.empty() ? 0 : 1);
  return 2 * addresses + integers.size() + 1 + floats.size();
}

}  // namespace atb::compiler::device
