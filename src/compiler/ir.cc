#include "compiler/ir.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "core/fail.h"
#include "core/types.h"

namespace atb::compiler {
namespace {

using Kind = Stmt::Kind;

/// Calls f on each index of the statement itself.
template <class S, class F>
void for_each_index(S& stmt, const F& f) {
  for (auto& range : stmt.ranges) {
    f(range.begin);
    std::ranges::for_each(range.ends, f);
  }
  std::ranges::for_each(stmt.target.at, f);
  for (auto& operand : stmt.value.operands) std::ranges::for_each(operand.at, f);
}

bool any_uses(const std::vector<Index>& indices, Var var) {
  return std::ranges::any_of(indices, [&](const Index& index) { return index.uses(var); });
}

/// Appends `part` to `whole`, and returns its result.
expr::Id join(Compute& whole, const Compute& part) {
  std::vector<expr::Id> inputs;
  for (const Access& operand : part.operands) {
    inputs.push_back(whole.expr.input(whole.operands.size()));
    whole.operands.push_back(operand);
  }
  return whole.expr.splice(part.expr, inputs);
}

}  // namespace

std::vector<DataType> computed_types() {
  std::vector<DataType> types;
  for (auto i = static_cast<int>(DataType::kBool); computes_in(static_cast<DataType>(i)); ++i) {
    types.push_back(static_cast<DataType>(i));
  }
  return types;
}

bool Access::uses(Var var) const { return any_uses(at, var); }

Compute Compute::of(Access access) {
  Compute value{.operands = {std::move(access)}};
  value.expr.input(0);
  return value;
}

Compute Compute::constant(double value, DataType type) {
  Compute number;
  number.expr.constant(value, type);
  return number;
}

Compute Compute::apply(expr::Op op, const Compute& a, const Compute& b) {
  Compute both;
  const expr::Id first = join(both, a);
  both.expr.apply(op, {first, join(both, b)});
  return both;
}

Compute Compute::cast(Compute value, DataType to) {
  value.expr.cast(value.expr.result(), to);
  return value;
}

Compute Compute::least(const std::vector<Index>& indices) {
  Compute value = of(indices[0]);
  for (const Index& index : std::span(indices).subspan(1)) {
    value = apply(expr::Op::kMin, value, of(index));
  }
  return value;
}

bool Range::bounds_use(Var other) const { return begin.uses(other) || any_uses(ends, other); }

std::optional<std::int64_t> Range::most() const {
  std::optional<std::int64_t> least;
  for (const Index& end : ends) {
    const Index length = end - begin;
    if (!length.is_constant()) continue;
    const std::int64_t steps = length.constant() <= 0 ? 0 : (length.constant() - 1) / step + 1;
    least = std::min(steps, least.value_or(steps));
  }
  return least;
}

std::optional<std::int64_t> Range::exactly() const {
  const auto is_fixed = [&](const Index& end) { return (end - begin).is_constant(); };
  return std::ranges::all_of(ends, is_fixed) ? most() : std::nullopt;
}

std::int64_t Range::count(const std::int64_t* values) const {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  const std::int64_t first = begin.at(values);
  std::int64_t end = kMost;
  for (const Index& each : ends) end = std::min(end, each.at(values));
  if (end <= first) return 0;
  std::int64_t length = 0;
  if (__builtin_sub_overflow(end, first, &length)) length = kMost;
  return step == 1 ? length : (length - 1) / step + 1;
}

Stmt Stmt::let(Var var, Compute value) {
  return {.kind = Kind::kLet, .var = var, .value = std::move(value)};
}

Stmt Stmt::loop_over(Range range, LoopKind kind, Block body) {
  return {.kind = Kind::kFor, .loop = kind, .ranges = {std::move(range)}, .body = std::move(body)};
}

Stmt Stmt::store(Access target, Compute value, std::optional<expr::Op> combine) {
  return {.kind = Kind::kStore,
          .target = std::move(target),
          .combine = combine,
          .value = std::move(value)};
}

Var Routine::add_variable(std::string label, Variable::Kind kind) {
  if (variables.size() == kMaxVariables) {
    core::fail(ErrorCode::kLimitExceeded, "it needs more than ", kMaxVariables,
               " sizes, loop counters and other integers");
  }
  variables.push_back({std::move(label), kind});
  return static_cast<Var>(variables.size() - 1);
}

ArrayId Routine::add_array(Array array) {
  if (arrays.size() == kMaxArrays) {
    core::fail(ErrorCode::kLimitExceeded, "it needs more than ", kMaxArrays, " arrays");
  }
  arrays.push_back(std::move(array));
  return static_cast<ArrayId>(arrays.size() - 1);
}

std::vector<ArrayId> Routine::arrays_of(Array::Role role) const {
  std::vector<ArrayId> ids;
  for (ArrayId id = 0; id < std::ssize(arrays); ++id) {
    if (arrays[id].role == role) ids.push_back(id);
  }
  return ids;
}

std::vector<DataType> Routine::array_types() const {
  std::vector<DataType> types;
  types.reserve(arrays.size());
  for (const Array& array : arrays) types.push_back(array.dtype);
  return types;
}

DataType Routine::type_of(const Access& access) const {
  return access.array == kNoArray ? DataType::kI64 : arrays[access.array].dtype;
}

std::vector<DataType> Routine::operand_types(const Compute& value) const {
  std::vector<DataType> types;
  types.reserve(value.operands.size());
  for (const Access& operand : value.operands) types.push_back(type_of(operand));
  return types;
}

Compute identity_of(expr::Op combine, DataType type) {
  if (combine == expr::Op::kAdd) return Compute::constant(0, type);
  const double infinity = std::numeric_limits<double>::infinity();
  // A cast to an integer saturates.
  return Compute::cast(
      Compute::constant(combine == expr::Op::kMax ? -infinity : infinity, DataType::kF32), type);
}

void append(Block& to, Block more) { std::ranges::move(more, std::back_inserter(to)); }

void for_each_stmt(Block& block, const std::function<void(Stmt&)>& f) {
  for (Stmt& stmt : block) {
    f(stmt);
    for_each_stmt(stmt.body, f);
  }
}

void for_each_stmt(const Block& block, const std::function<void(const Stmt&)>& f) {
  for (const Stmt& stmt : block) {
    f(stmt);
    for_each_stmt(stmt.body, f);
  }
}

void for_each_access(const Stmt& stmt, const std::function<void(const Access&, bool)>& f) {
  for (const Access& operand : stmt.value.operands) {
    if (operand.array != kNoArray) f(operand, false);
  }
  if (stmt.kind != Kind::kStore) return;
  if (stmt.combine) f(stmt.target, false);
  f(stmt.target, true);
}

void change_accesses(Block& block, ArrayId id, const std::function<void(Access&)>& f) {
  for_each_stmt(block, [&](Stmt& stmt) {
    if (stmt.kind == Kind::kStore && stmt.target.array == id) f(stmt.target);
    for (Access& operand : stmt.value.operands) {
      if (operand.array == id) f(operand);
    }
  });
}

std::vector<Var> defined_by(const Stmt& stmt) {
  std::vector<Var> vars;
  if (stmt.kind == Kind::kLet) vars.push_back(stmt.var);
  for (const Range& range : stmt.ranges) vars.push_back(range.var);
  return vars;
}

Uses::Uses(const Stmt& stmt) {
  const auto add = [&](const Stmt& each) {
    for_each_index(each, [&](const Index& index) {
      for (const Index::Term& term : index.terms()) variables.insert(term.var);
    });
    for_each_access(each, [&](const Access& access, bool written) {
      (written ? writes : reads).insert(access.array);
    });
  };
  add(stmt);
  for_each_stmt(stmt.body, add);
}

void substitute(Block& block, Var var, const Index& value) {
  for_each_stmt(block, [&](Stmt& stmt) {
    for_each_index(stmt, [&](Index& index) {
      if (index.uses(var)) index = index.with(var, value);
    });
  });
}

Block clone(Routine& routine, Block block) {
  const auto renew = [&](Var& var) {
    const Var old = std::exchange(var, routine.add_variable(routine.variables[var].name));
    substitute(block, old, Index::of(var));
  };
  for_each_stmt(block, [&](Stmt& stmt) {
    if (stmt.kind == Kind::kLet) renew(stmt.var);
    for (Range& range : stmt.ranges) renew(range.var);
  });
  return block;
}

}  // namespace atb::compiler
