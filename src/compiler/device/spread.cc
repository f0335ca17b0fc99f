// A device has no leader. All workers follow its loops and conditions, and its stores become loops
// over them.
#include <algorithm>
#include <utility>

#include "compiler/device/grid.h"
#include "compiler/passes/passes.h"

namespace atb::compiler::device {
namespace {

using expr::Op;
using Kind = Stmt::Kind;

constexpr std::int64_t kUsualWorkers = 256;
constexpr std::int64_t kWarp = 32;
/// One worker folds the partial results of a reduction.
constexpr std::int64_t kMostParts = 64;

bool is_parallel(const Stmt& stmt) {
  return stmt.is_loop(LoopKind::kWorkers) || (stmt.kind == Kind::kStore && !stmt.ranges.empty()) ||
         std::ranges::any_of(stmt.body, is_parallel);
}

/// How many workers could be busy.
struct Demand {
  std::int64_t bounded = 0;  ///< In the loops over workers that one turn can finish.
  std::int64_t other = 1;    ///< In the rest, and in vector instructions.

  void add(const Block& block, std::int64_t most) {
    for (const Stmt& stmt : block) {
      if (stmt.is_loop(LoopKind::kWorkers)) {
        const std::int64_t count = stmt.ranges[0].most().value_or(most + 1);
        if (count <= most) bounded = std::max(bounded, count);
        if (count > most) other = kUsualWorkers;
      } else if (stmt.kind == Kind::kStore) {
        std::int64_t count = 1;
        for (const Range& range : stmt.ranges) {
          count *= std::min(range.most().value_or(kUsualWorkers), kUsualWorkers);
        }
        other = std::max(other, std::min(count, stmt.reduces() ? kMostParts : kUsualWorkers));
      } else {
        add(stmt.body, most);
      }
    }
  }
};

class Spreader {
 public:
  explicit Spreader(Grid& grid) : routine_(grid.routine), workers_(grid.workers) {}

  Block visit(Block block) {
    Block out;
    Block pending;
    bool follows_lone = false;
    for (Stmt& stmt : block) {
      if (stmt.guards()) {
        pending.push_back(std::move(stmt));
        continue;
      }
      const bool is_lone = (stmt.kind == Kind::kStore || !stmt.body.empty()) && !is_parallel(stmt);
      if (is_lone) {
        if (!follows_lone) out.push_back(over_workers(counter(1), {}));
        pending.push_back(std::move(stmt));
        append(out.back().body, std::move(pending));
      } else if (stmt.kind == Kind::kStore) {
        share(std::move(stmt), pending, out);
      } else {
        append(out, std::move(pending));
        follow(std::move(stmt), out);
      }
      pending = {};
      follows_lone = is_lone;
    }
    return out;
  }

 private:
  Range counter(const Index& end) { return {.var = routine_.add_variable("turn"), .ends = {end}}; }

  static Stmt over_workers(Range range, Block body) {
    return Stmt::loop_over(std::move(range), LoopKind::kWorkers, std::move(body));
  }

  /// One iteration, or none if `range` has none. Its checks pass then, whatever the target is.
  Range once_if_any(Range range) {
    range.var = routine_.add_variable("once");
    range.ends.push_back(range.begin + 1);
    return range;
  }

  Index let(const char* name, Compute value, Block& out) {
    const Var var = routine_.add_variable(name);
    out.push_back(Stmt::let(var, std::move(value)));
    return Index::of(var);
  }

  Index let(const char* name, Op op, const Index& a, const Index& b, Block& out) {
    return let(name, Compute::apply(op, Compute::of(a), Compute::of(b)), out);
  }

  Index count_of(const Range& range, Block& out) {
    if (const auto count = range.exactly()) return *count;
    const Index end = let(
        "end", Compute::apply(Op::kMax, Compute::least(range.ends), Compute::of(range.begin)), out);
    if (range.step == 1) return end - range.begin;
    return let("count", Op::kDiv, end - range.begin + (range.step - 1), range.step, out);
  }

  Access declare(const char* name, DataType type, Shape shape, Block& out) {
    const ArrayId id = routine_.add_array({.name = name, .dtype = type, .shape = std::move(shape)});
    out.push_back(Stmt::local(id));
    return {id};
  }

  /// What all workers do alike.
  void follow(Stmt stmt, Block& out) {
    // The body may overwrite what its condition reads, so a barrier must fit between them.
    if (stmt.kind == Kind::kIf && !Uses(Stmt::let(0, stmt.value)).reads.empty()) {
      const Index holds = let("holds", Compute::cast(stmt.value, DataType::kI64), out);
      stmt.value = Compute::cast(Compute::of(holds), DataType::kBool);
    }
    if (!stmt.is_loop(LoopKind::kWorkers)) stmt.body = visit(std::move(stmt.body));
    if (stmt.kind == Kind::kAsync) return append(out, std::move(stmt.body));
    out.push_back(std::move(stmt));
  }

  void share(Stmt store, const Block& checks, Block& out) {
    const bool reduces = store.reduces();
    if (reduces && store.ranges.size() == 1) return reduce(std::move(store), checks, out);
    const std::vector<Range> ranges = std::exchange(store.ranges, {});
    if (reduces || ranges.size() == 3) store.ranges = {ranges[1]};
    Block body = store.ranges.empty() ? Block{store} : in_register(store);
    const Range turns =
        reduces || ranges.size() == 1 ? ranges[0] : merge(ranges[0], ranges.back(), body, out);
    append(out, checks);
    out.push_back(over_workers(turns, std::move(body)));
  }

  /// A reduction by one worker, which writes its target once.
  Block in_register(Stmt store) {
    Block body;
    const Range once = once_if_any(store.ranges[0]);
    const Access own = declare("own", routine_.type_of(store.target), {}, body);
    const Access target = std::exchange(store.target, own);
    append(body, {Stmt::store(own, Compute::of(target)), std::move(store),
                  Stmt::store(target, Compute::of(own))});
    return {Stmt::loop_over(once, LoopKind::kSerial, std::move(body))};
  }

  /// One range for two, whose counters `body` then works out.
  Range merge(const Range& rows, const Range& cols, Block& body, Block& out) {
    const Index height = count_of(rows, out);
    const Index width = count_of(cols, out);
    Range turns = counter(let("count", Op::kMul, height, width, out));
    Block whole;
    const Index row = let("row", Op::kDiv, Index::of(turns.var), width, whole);
    const Index col = let("col", Op::kMod, Index::of(turns.var), width, whole);
    substitute(body, rows.var, rows.begin + row * rows.step);
    substitute(body, cols.var, cols.begin + col * cols.step);
    body.insert(body.begin(), whole.begin(), whole.end());
    return turns;
  }

  /// Each worker folds some of the terms, and then one folds their results.
  void reduce(Stmt store, const Block& checks, Block& out) {
    const Range range = store.ranges[0];
    const DataType type = routine_.type_of(store.target);
    const Op op = store.combine.value();
    const std::int64_t count = std::max<std::int64_t>(
        std::min({workers_, kMostParts, range.most().value_or(workers_)}), 1);
    Access parts = declare("parts", type, {count}, out);

    const Range sharers = counter(count);
    parts.at = {Index::of(sharers.var)};
    Block body;
    const Access own = declare("own", type, {}, body);
    const Access target = std::exchange(store.target, own);
    store.ranges[0].begin = range.begin + Index::of(sharers.var) * range.step;
    store.ranges[0].step *= count;
    append(body, {Stmt::store(own, simplified(routine_, identity_of(op, type))), std::move(store),
                  Stmt::store(parts, Compute::of(own))});
    append(out, checks);
    out.push_back(over_workers(sharers, std::move(body)));

    const Range each = counter(count);
    parts.at = {Index::of(each.var)};
    Stmt fold = Stmt::store(target, Compute::of(parts), op);
    fold.ranges = {each};
    append(out, checks);
    out.push_back(over_workers(once_if_any(range), in_register(std::move(fold))));
  }

  Routine& routine_;
  std::int64_t workers_;
};

}  // namespace

void spread(Grid& grid, const core::DeviceTraits& traits) {
  Demand demand;
  demand.add(grid.routine.body, traits.max_workers);
  // An author who has counted the workers gets few more, and a CPU is fastest with plain loops.
  if (demand.bounded > 0) demand.other = std::min(demand.other, kWarp);
  if (traits.is_cpu) demand.other = 1;
  grid.workers = std::min<std::int64_t>(std::max(demand.bounded, demand.other), traits.max_workers);
  if (grid.workers > 1) grid.routine.body = Spreader(grid).visit(std::move(grid.routine.body));
}

}  // namespace atb::compiler::device
