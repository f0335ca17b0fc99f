// From scheduled stages to loops.
#include <algorithm>

#include "compiler/schedule.h"
#include "core/fail.h"

namespace atb::compiler {
namespace {

using core::quote;
using core::refuse;
using expr::Op;
using Loop = Stage::Loop;
using Loops = std::span<const Loop>;

/// How far out a reduction's start may move, so that the loops within it are one instruction.
constexpr std::size_t kInstructionDepth = 3;

/// What is around a point in a stage's nest.
struct Around {
  int parallel = 0;         ///< 1 within a group, and 2 within a worker.
  std::set<Var> unknown{};  ///< The stage's counters that are not defined yet.
};

Index with_zeros(Index index, const std::set<Var>& vars) {
  for (const Var var : vars) index = index.with(var, 0);
  return index;
}

class Lowering {
 public:
  explicit Lowering(Pipeline pipeline) : pipeline_(std::move(pipeline)) {}

  Routine run() {
    for (Stage& stage : pipeline_.stages) {
      if (!stage.arranged) vectorise_innermost(stage);
    }
    for (const Stage& stage : pipeline_.stages) check(stage);
    for (const Stage& stage : pipeline_.stages) {
      if (!stage.site) append(pipeline_.routine.body, compute(stage, 0));
    }
    return std::move(pipeline_.routine);
  }

 private:
  bool hosts(const Loop& loop) const {
    return std::ranges::any_of(pipeline_.stages, [&](const Stage& stage) {
      return stage.site && stage.site->loop == loop.var;
    });
  }

  void vectorise_innermost(Stage& stage) const {
    int left = 2;
    for (auto loop = stage.loops.rbegin(); loop != stage.loops.rend() && left-- > 0; ++loop) {
      if (hosts(*loop)) return;
      loop->kind = LoopKind::kVector;
    }
  }

  const Stage& stage_of(ArrayId id) const {
    return *std::ranges::find(pipeline_.stages, id, &Stage::array);
  }

  /// True if the stage's store lies within the site's loop.
  bool is_within(const Stage& stage, const Stage::Site& site) const {
    if (stage.array() == site.stage) return true;
    if (!stage.site) return false;
    const Stage& host = stage_of(stage.site->stage);
    if (host.array() != site.stage) return is_within(host, site);
    return std::ranges::find(host.loops, stage.site->loop, &Loop::var) >=
           std::ranges::find(host.loops, site.loop, &Loop::var);
  }

  void check(const Stage& stage) const {
    const std::string who = quote(pipeline_.name_of(stage));
    for (std::size_t at = 0; at < stage.loops.size(); ++at) {
      const Loop& loop = stage.loops[at];
      if (loop.kind != LoopKind::kVector) continue;
      if (at + 2 < stage.loops.size() || stage.loops.back().kind != LoopKind::kVector) {
        refuse(who, " vectorises ", quote(loop.name),
               ", but only the innermost loop can be, or the innermost two");
      }
      if (hosts(loop))
        refuse(who, " vectorises ", quote(loop.name), ", so nothing can be computed at it");
    }
    for (const Stage& reader : pipeline_.stages) {
      if (!stage.site || !reader.reads(stage.array()) || is_within(reader, *stage.site)) continue;
      refuse(who, " is computed at ", quote(pipeline_.routine.variables[stage.site->loop].name),
             " of ", quote(pipeline_.name_of(stage_of(stage.site->stage))), ", but ",
             quote(pipeline_.name_of(reader)), " reads it outside that loop");
    }
  }

  /// The stage's declaration and its nest.
  Block compute(const Stage& stage, int parallel) {
    Around around{stage.is_copy ? 2 : parallel};
    for (const Loop& loop : stage.loops) around.unknown.insert(loop.var);
    for (const Stage::Fusion& fusion : stage.fusions) {
      around.unknown.insert({fusion.outer.var, fusion.inner.var});
    }
    Block body = stage.preamble;
    append(body, nest(stage, stage.loops, around, stage.store.combine.has_value()));
    for (const Stage::Axis& axis : stage.axes) {
      if (stage.site && !axis.reduced) {
        pipeline_.routine.arrays[stage.array()].windows.push_back({axis.first, axis.count});
      } else {
        substitute(body, axis.first, 0);
        substitute(body, axis.count, axis.size);
      }
    }
    if (stage.is_copy) body = {Stmt{.kind = Stmt::Kind::kAsync, .body = std::move(body)}};
    if (!pipeline_.is_output(stage)) body.insert(body.begin(), Stmt::local(stage.array()));
    return body;
  }

  /// `unstarted` says that a reduction's elements have yet to be set to its identity.
  Block nest(const Stage& stage, Loops loops, const Around& around, bool unstarted) {
    if (unstarted && starts_here(loops)) {
      std::vector<Loop> kept;
      std::ranges::remove_copy_if(loops, std::back_inserter(kept), std::identity(), &Loop::reduced);
      const auto for_each_element = [&](const Stmt& store) {
        return clone(pipeline_.routine, plain_nest(stage, kept, around, store));
      };
      const DataType type = pipeline_.routine.type_of(stage.store.target);
      Block body = for_each_element(
          Stmt::store(stage.store.target, identity_of(*stage.store.combine, type)));
      append(body, nest(stage, loops, around, false));
      if (stage.finish) append(body, for_each_element(*stage.finish));
      return body;
    }
    if (loops.empty()) return {stage.store};
    return {open(stage, loops[0], around, [&](const Around& inside) {
      Block body;
      for (const Stage& other : pipeline_.stages) {
        if (other.site && other.site->loop == loops[0].var)
          append(body, compute(other, inside.parallel));
      }
      append(body, nest(stage, loops.subspan(1), inside, unstarted));
      return body;
    })};
  }

  bool starts_here(Loops loops) const {
    if (loops.empty() || loops[0].reduced) return true;
    return loops.size() <= kInstructionDepth && std::ranges::none_of(loops, [&](const Loop& loop) {
             return loop.kind == LoopKind::kGroups || hosts(loop);
           });
  }

  /// With no other stage in it.
  Block plain_nest(const Stage& stage, Loops loops, const Around& around, const Stmt& store) {
    if (loops.empty()) return {store};
    Loop loop = loops[0];
    const auto is_plain = [](const Loop& each) {
      return !each.fused && (each.kind == LoopKind::kSerial || each.kind == LoopKind::kVector);
    };
    if (loops.size() <= 2 && std::ranges::all_of(loops, is_plain)) loop.kind = LoopKind::kVector;
    return {open(stage, loop, around, [&](const Around& inside) {
      return plain_nest(stage, loops.subspan(1), inside, store);
    })};
  }

  Stmt open(const Stage& stage, const Loop& loop, Around around,
            const std::function<Block(const Around&)>& fill) {
    Range range{.var = loop.var, .step = loop.step};
    for (const Index& limit : stage.limits) {
      if (limit.uses(loop.var)) range.ends.push_back(with_zeros(limit, around.unknown));
    }
    drop_greater(range.ends);
    around.unknown.erase(loop.var);
    LoopKind kind = loop.kind;
    if (kind == LoopKind::kGroups && ++around.parallel > 1) kind = LoopKind::kWorkers;
    if (around.parallel > 2) {
      refuse(quote(pipeline_.name_of(stage)), " parallelises ", quote(loop.name),
             ", but that is within a copy, or within two parallel loops already");
    }

    Block body;
    std::vector<Index> conditions;
    // A later fusion may define what an earlier one's position needs.
    for (auto fusion = stage.fusions.rbegin(); fusion != stage.fusions.rend(); ++fusion) {
      if (!around.unknown.contains(fusion->outer.var) ||
          with_zeros(fusion->position, around.unknown) != fusion->position) {
        continue;
      }
      for (const auto& [part, op] :
           {std::pair{fusion->outer, Op::kDiv}, {fusion->inner, Op::kMod}}) {
        const Compute turn = Compute::apply(op, Compute::of(fusion->position),
                                            Compute::of(Index::of(fusion->inner_count)));
        body.push_back(Stmt::let(part.var, Compute::apply(Op::kMul, turn, Compute::of(part.step))));
        // Its count allows for a limit only where the other counters are 0.
        for (const Index& limit : stage.limits) {
          const Index known = with_zeros(limit, around.unknown);
          const bool has_others = std::ranges::any_of(
              known.terms(), [](const Index::Term& term) { return term.factor < 0; });
          if (limit.uses(part.var) && has_others) conditions.push_back(known - Index::of(part.var));
        }
        around.unknown.erase(part.var);
      }
    }
    if (conditions.empty()) {
      append(body, fill(around));
    } else {
      body.push_back(
          {.kind = Stmt::Kind::kIf,
           .value = Compute::apply(Op::kGreater, Compute::least(conditions), Compute::of(0)),
           .body = fill(around)});
    }
    return Stmt::loop_over(std::move(range), kind, std::move(body));
  }

  Pipeline pipeline_;
};

}  // namespace

Routine lower(Pipeline pipeline) { return Lowering(std::move(pipeline)).run(); }

}  // namespace atb::compiler
