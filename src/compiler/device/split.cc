// Groups can wait for each other only between launches. So each loop over groups at the top is a
// grid, and what lies between those is a grid of one group.
#include <algorithm>
#include <utility>

#include "compiler/device/grid.h"

namespace atb::compiler::device {
namespace {

using Kind = Stmt::Kind;

/// Keeps only the outermost parallel loops, as loops over workers, and drops the barriers.
void nest_in_group(Block& block, bool in_worker) {
  std::erase_if(block, [](const Stmt& stmt) { return stmt.kind == Kind::kBarrier; });
  for (Stmt& stmt : block) {
    const bool parallel = stmt.is_loop(LoopKind::kGroups) || stmt.is_loop(LoopKind::kWorkers);
    if (parallel) stmt.loop = in_worker ? LoopKind::kSerial : LoopKind::kWorkers;
    nest_in_group(stmt.body, in_worker || parallel);
  }
}

class Splitter {
 public:
  explicit Splitter(Routine& routine) : routine_(routine) {}

  std::vector<Grid> run() {
    Block checks;
    for (Stmt& stmt : std::exchange(routine_.body, {})) {
      if (stmt.guards()) {
        checks.push_back(std::move(stmt));
      } else if (stmt.kind != Kind::kBarrier) {
        take(std::move(stmt), std::exchange(checks, {}));
      }
    }
    end_lone_group();
    for (const ArrayId id : locals_) declare(id);

    std::vector<Grid> grids;
    for (Part& part : parts_) {
      Grid& grid = grids.emplace_back(Grid{routine_, part.loop.ranges[0]});
      grid.routine.body = std::move(part.loop.body);
      nest_in_group(grid.routine.body, false);
    }
    return grids;
  }

 private:
  struct Part {
    Stmt loop;
    bool is_lone;
  };

  /// True if the statement, apart from its body, needs only what the host knows.
  bool host_knows(const Stmt& stmt) const {
    const Uses uses(Stmt{.kind = stmt.kind, .ranges = stmt.ranges, .value = stmt.value});
    return uses.reads.empty() && std::ranges::none_of(uses.variables, [&](Var var) {
             return routine_.variables[var].kind == Variable::Kind::kRunning;
           });
  }

  bool reads_only_inputs(const Stmt& stmt) const {
    return std::ranges::all_of(Uses(stmt).reads, [&](ArrayId id) {
      const Array::Role role = routine_.arrays[id].role;
      return role == Array::Role::kInput || role == Array::Role::kParam;
    });
  }

  void take(Stmt stmt, Block checks) {
    if (stmt.kind == Kind::kLocal) return locals_.push_back(stmt.target.array);
    if (stmt.kind == Kind::kLet && host_knows(stmt)) {
      routine_.variables[stmt.var].kind = Variable::Kind::kDerived;
      return routine_.prologue.push_back(std::move(stmt));
    }
    if (!stays_lone_ && stmt.is_loop(LoopKind::kGroups) && host_knows(stmt)) {
      end_lone_group();
      stmt.body.insert(stmt.body.begin(), repeated_.begin(), repeated_.end());
      return parts_.push_back({std::move(stmt), false});
    }
    const bool stores_nothing = stmt.kind == Kind::kLet || stmt.kind == Kind::kCheck;
    if (stores_nothing && !reads_only_inputs(stmt)) stays_lone_ = true;
    checks.push_back(std::move(stmt));
    append(stores_nothing && !stays_lone_ ? repeated_ : lone_, std::move(checks));
  }

  void end_lone_group() {
    if (lone_.empty()) return;
    bool has_groups = false;
    bool has_loops = false;
    for_each_stmt(lone_, [&](const Stmt& stmt) {
      has_groups |= stmt.is_loop(LoopKind::kGroups);
      has_loops |= !stmt.ranges.empty();
    });
    const std::string note =
        has_groups ? "runs as one group: a loop, a condition or an element controls its groups"
                   : "runs as one group: the loops that lie outside any groups";
    if (has_loops && std::ranges::count(routine_.notes, note) == 0) routine_.notes.push_back(note);
    Block body = repeated_;
    append(body, std::exchange(lone_, {}));
    const Range once{.var = routine_.add_variable("group"), .ends = {1}};
    parts_.push_back({Stmt::loop_over(once, LoopKind::kGroups, std::move(body)), true});
  }

  /// An array from the top belongs to a lone group if nothing else uses it.
  void declare(ArrayId id) {
    const auto uses = [&](const Part& part) {
      const Uses all(part.loop);
      return all.reads.contains(id) || all.writes.contains(id);
    };
    if (std::ranges::count_if(parts_, uses) != 1) return;
    Part& user = *std::ranges::find_if(parts_, uses);
    if (user.is_lone) user.loop.body.insert(user.loop.body.begin(), Stmt::local(id));
  }

  Routine& routine_;
  std::vector<Part> parts_;
  std::vector<ArrayId> locals_;
  Block repeated_;  ///< Integers from the inputs, which each later grid reads for itself.
  Block lone_;
  bool stays_lone_ = false;  ///< It holds an integer that no later grid could work out.
};

}  // namespace

std::vector<Grid> split(Routine& routine) { return Splitter(routine).run(); }

}  // namespace atb::compiler::device
