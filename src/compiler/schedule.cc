#include "compiler/schedule.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/shapes.h"

namespace atb::compiler {
namespace {

using core::quote;
using core::refuse;
using expr::Op;
using Loop = Stage::Loop;

void check_plain(const Loop& loop) {
  if (loop.kind != LoopKind::kSerial) {
    refuse(quote(loop.name), " is already vectorised, unrolled or parallel; do that last");
  }
}

/// With `value` in place of a counter.
void replace(Stage& stage, Var var, const Index& value) {
  Block stores{stage.store};
  if (stage.finish) stores.push_back(*stage.finish);
  substitute(stores, var, value);
  stage.store = stores[0];
  if (stage.finish) stage.finish = stores[1];
  for (Index& limit : stage.limits) limit = limit.with(var, value);
  for (Stage::Fusion& fusion : stage.fusions) fusion.position = fusion.position.with(var, value);
}

/// The most iterations that a loop can have, whatever the other counters are.
Compute iterations(const Stage& stage, const Loop& loop) {
  std::vector<Index> ends;
  for (Index limit : stage.limits) {
    if (!limit.uses(loop.var)) continue;
    for (const Loop& each : stage.loops) limit = limit.with(each.var, 0);
    for (const Stage::Fusion& fusion : stage.fusions) {
      limit = limit.with(fusion.outer.var, 0).with(fusion.inner.var, 0);
    }
    ends.push_back(limit + (loop.step - 1));
  }
  drop_greater(ends);
  return Compute::apply(Op::kDiv, Compute::apply(Op::kMax, Compute::least(ends), Compute::of(0)),
                        Compute::of(loop.step));
}

}  // namespace

Scheduler::Scheduler(Pipeline& pipeline, std::string_view stage) : pipeline_(pipeline) {
  std::vector<std::string> names;
  for (const Stage& each : pipeline.stages) {
    if (pipeline.name_of(each) == stage) array_ = each.array();
    names.push_back(quote(pipeline.name_of(each)));
  }
  if (array_ != kNoArray) return;
  core::fail(ErrorCode::kNotFound, "there is no stage ", quote(stage), "; it must be ",
             core::one_of(names));
}

Stage& Scheduler::stage() const {
  return *std::ranges::find(pipeline_.stages, array_, &Stage::array);
}

std::size_t Scheduler::find(std::string_view loop) const {
  std::vector<std::string> names;
  for (const Loop& each : stage().loops) {
    if (each.name == loop) return names.size();
    names.push_back(quote(each.name));
  }
  core::fail(ErrorCode::kNotFound, quote(pipeline_.name_of(stage())), " has no loop ", quote(loop),
             names.empty() ? ", nor any other" : "; it must be " + core::one_of(names));
}

void Scheduler::check_new(const std::string& name, std::span<const std::size_t> replaced) const {
  const std::vector<Loop>& loops = stage().loops;
  if (name.empty()) refuse("a new loop needs a name");
  for (std::size_t at = 0; at < loops.size(); ++at) {
    if (loops[at].name == name && std::ranges::count(replaced, at) == 0) {
      refuse("it has a loop ", quote(name), " already");
    }
  }
}

void Scheduler::split(std::string_view loop, std::int64_t factor, const std::string& outer,
                      const std::string& inner) const {
  Stage& own = stage();
  const std::size_t at = find(loop);
  Loop part = own.loops[at];
  check_plain(part);
  check_new(outer, {&at, 1});
  check_new(inner, {&at, 1});
  if (outer == inner) refuse("both parts are called ", quote(outer));
  if (factor < 1 || factor > core::kMaxTensorBytes / part.step) {
    refuse("the factor is ", factor, ", but must be from 1 to ", core::kMaxTensorBytes / part.step);
  }
  if (own.loops.size() == kMaxLoops) {
    core::fail(ErrorCode::kLimitExceeded, "a stage has at most ", kMaxLoops, " loops");
  }
  part.name = inner;
  part.var = pipeline_.routine.add_variable(inner);
  Loop& whole = own.loops[at];
  replace(own, whole.var, Index::of(whole.var) + Index::of(part.var));
  whole.step *= factor;
  pipeline_.routine.variables[whole.var].name = whole.name = outer;
  own.limits.push_back(whole.step - Index::of(part.var));
  // What was computed in the whole loop still is, for each iteration.
  for (Stage& other : pipeline_.stages) {
    if (other.site && other.site->loop == whole.var) other.site->loop = part.var;
  }
  own.loops.insert(own.loops.begin() + static_cast<std::ptrdiff_t>(at) + 1, part);
  own.arranged = true;
}

void Scheduler::reorder(std::span<const std::string> order) const {
  Stage& own = stage();
  std::vector<std::size_t> places;
  std::vector<Loop> moved;
  for (const std::string& name : order) {
    const std::size_t at = find(name);
    if (std::ranges::count(places, at) != 0) refuse(quote(name), " is listed twice");
    places.push_back(at);
    moved.push_back(own.loops[at]);
  }
  std::ranges::sort(places);
  for (std::size_t i = 0; i < places.size(); ++i) own.loops[places[i]] = moved[i];
  own.arranged = true;
}

void Scheduler::fuse(std::string_view outer, std::string_view inner,
                     const std::string& name) const {
  Stage& own = stage();
  Routine& routine = pipeline_.routine;
  const std::array at{find(outer), find(inner)};
  if (at[1] != at[0] + 1)
    refuse(quote(inner), " must be directly within ", quote(outer), "; reorder them");
  const Loop a = own.loops[at[0]];
  const Loop b = own.loops[at[1]];
  check_plain(a);
  check_plain(b);
  check_new(name, at);
  if (a.reduced != b.reduced) {
    refuse(quote(a.reduced ? a.name : b.name), " is reduced over, but ",
           quote(a.reduced ? b.name : a.name), " is not");
  }
  const Var inner_count = routine.add_variable(b.name + "_count");
  const Var count = routine.add_variable(name + "_count");
  const Var var = routine.add_variable(name);
  own.preamble.push_back(Stmt::let(inner_count, iterations(own, b)));
  own.preamble.push_back(Stmt::let(
      count, Compute::apply(Op::kMul, iterations(own, a), Compute::of(Index::of(inner_count)))));
  own.limits.push_back(Index::of(count) - Index::of(var));
  own.fusions.push_back({a, b, Index::of(var), inner_count});
  own.loops[at[0]] = {.name = name, .var = var, .reduced = a.reduced, .fused = true};
  own.loops.erase(own.loops.begin() + static_cast<std::ptrdiff_t>(at[1]));
  for (Stage& other : pipeline_.stages) {
    if (other.site && (other.site->loop == a.var || other.site->loop == b.var))
      other.site->loop = var;
  }
  own.arranged = true;
}

void Scheduler::mark(std::string_view loop, LoopKind kind) const {
  Stage& own = stage();
  Loop& marked = own.loops[find(loop)];
  if (marked.kind != kind) check_plain(marked);
  if (kind == LoopKind::kGroups && marked.reduced) {
    refuse(quote(loop), " is reduced over, so its iterations would race for the same element");
  }
  if (kind == LoopKind::kVector && marked.fused) {
    refuse(quote(loop), " comes from fused loops, so its elements are not evenly spaced");
  }
  const auto is_short = [&](Index limit) {
    if (!limit.uses(marked.var)) return false;
    for (const Loop& each : own.loops) limit = limit.with(each.var, 0);
    for (const Stage::Axis& axis : own.axes) limit = limit.with(axis.count, axis.size);
    return limit.is_constant() && limit.constant() <= kMaxUnrolled * marked.step;
  };
  if (kind == LoopKind::kUnrolled && std::ranges::none_of(own.limits, is_short)) {
    refuse(quote(loop), " may have more than ", kMaxUnrolled,
           " iterations; split it, and unroll the inner part");
  }
  marked.kind = kind;
  own.arranged = true;
}

void Scheduler::compute_at(const Scheduler& reader, std::string_view loop) const {
  Stage& own = stage();
  const Stage& host = reader.stage();
  const Var var = host.loops[reader.find(loop)].var;
  if (pipeline_.is_output(own)) refuse("it is an output, so all of it must be computed and kept");
  if (&host <= &own) refuse(quote(pipeline_.name_of(host)), " does not read it");
  own.site = {host.array(), var};
}

void Scheduler::stage_through(std::string_view array, std::string_view loop,
                              bool double_buffered) const {
  Routine& routine = pipeline_.routine;
  const Var var = stage().loops[find(loop)].var;
  ArrayId from = kNoArray;
  std::vector<std::string> names;
  for (ArrayId id = 0; id < std::ssize(routine.arrays); ++id) {
    if (!stage().reads(id)) continue;
    if (routine.arrays[id].name == array) from = id;
    names.push_back(quote(routine.arrays[id].name));
  }
  if (from == kNoArray) {
    core::fail(ErrorCode::kNotFound, "it does not read ", quote(array),
               names.empty() ? "" : "; that must be " + core::one_of(names));
  }
  Stage copy = copy_stage(routine, from);
  copy.site = {array_, var};
  routine.arrays[copy.array()].double_buffered = double_buffered;
  for (Access& operand : stage().store.value.operands) {
    if (operand.array == from) operand.array = copy.array();
  }
  pipeline_.stages.insert(std::ranges::find(pipeline_.stages, array_, &Stage::array),
                          std::move(copy));
}

}  // namespace atb::compiler
