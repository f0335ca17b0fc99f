// Each output, and each stage that several of those need, is a root. It is cut into blocks that
// threads share. Every other stage is computed within a root's block, where it stays in cache.
#include <algorithm>
#include <map>

#include "compiler/schedule.h"
#include "core/shapes.h"

namespace atb::compiler {
namespace {

/// Elements of a task, and of a block within it.
constexpr std::int64_t kTaskSize = 16384;
constexpr std::int64_t kBlockSize = 4096;
/// Stands for a size that is not known yet.
constexpr std::int64_t kUsualSize = 1024;
/// Rows that pay for packing a tile of the right operand, and columns that keep the sums in L2.
constexpr std::int64_t kProductRows = 192;
constexpr std::int64_t kProductCols = 128;

/// A stage's place in its root's block: for each of its axes, the root's that it follows, or −1.
struct Tie {
  std::size_t root;
  std::vector<int> axes;

  bool follows(int axis) const { return std::ranges::count(axes, axis) == 1; }
};

/// The axes of its array that have loops.
std::vector<int> looped_axes(const Stage& stage) {
  std::vector<int> axes;
  for (int axis = 0; axis < std::ssize(stage.axes); ++axis) {
    if (!stage.axes[axis].reduced && stage.axes[axis].size != Index(1)) axes.push_back(axis);
  }
  return axes;
}

std::int64_t usual(const Index& size) {
  return size.is_constant() ? std::max<std::int64_t>(size.constant(), 1) : kUsualSize;
}

class AutoScheduler {
 public:
  AutoScheduler(Pipeline& pipeline, Runs runs)
      : pipeline_(pipeline), stages_(pipeline.stages), runs_(runs), ties_(stages_.size()) {}

  void run() {
    for (std::size_t at = stages_.size(); at-- > 0;) ties_[at] = tie_of(at);
    for (std::size_t at = 0; at < stages_.size(); ++at) {
      if (ties_[at].root != at) continue;
      cut_into_blocks(at);
      borrow_output(at);
    }
    for (Stage& stage : stages_) order_innermost(stage);
  }

 private:
  Tie tie_of(std::size_t at) const {
    const Stage& stage = stages_[at];
    Tie alone{at, std::vector(stage.axes.size(), -1)};
    for (const int axis : looped_axes(stage)) alone.axes[axis] = axis;
    if (pipeline_.is_output(stage)) return alone;

    std::optional<Tie> common;
    for (std::size_t reader = at + 1; reader < stages_.size(); ++reader) {
      for (const Access& read : stages_[reader].store.value.operands) {
        if (read.array != stage.array()) continue;
        const Tie tie = through(read, reader, stage.axes.size());
        if (common && common->root != tie.root) return alone;
        if (!common) common = tie;
        for (std::size_t axis = 0; axis < tie.axes.size(); ++axis) {
          if (common->axes[axis] != tie.axes[axis]) common->axes[axis] = -1;
        }
      }
    }
    if (!common) return alone;
    // A block is whole along the last axis if it must be, but nothing is computed twice.
    std::vector<int> blocked = looped_axes(stages_[common->root]);
    if (blocked.size() > 1 && !stages_[common->root].is_matmul) blocked.pop_back();
    const auto follows = [&](int axis) { return common->follows(axis); };
    return !blocked.empty() && std::ranges::all_of(blocked, follows) ? *common : alone;
  }

  Tie through(const Access& read, std::size_t reader, std::size_t axis_count) const {
    Tie tie{ties_[reader].root, std::vector(axis_count, -1)};
    const std::vector<Stage::Axis>& axes = stages_[reader].axes;
    for (std::size_t own = 0; own < read.at.size(); ++own) {
      for (std::size_t theirs = 0; theirs < axes.size(); ++theirs) {
        if (read.at[own].uses(axes[theirs].first)) tie.axes[own] = ties_[reader].axes[theirs];
      }
    }
    return tie;
  }

  /// What a root and the stages in its blocks have in common.
  struct Group {
    std::vector<Stage*> attached{};
    bool cuts_columns = true;
    bool multiplies = false;
    std::int64_t depth = 1;  ///< The most elements that a stage touches for one of the root's.
  };

  Group group_of(std::size_t root, int last_axis) const {
    Group group;
    for (std::size_t at = 0; at <= root; ++at) {
      if (ties_[at].root != root) continue;
      if (at != root) group.attached.push_back(&stages_[at]);
      group.cuts_columns = group.cuts_columns && ties_[at].follows(last_axis);
      group.multiplies = group.multiplies || stages_[at].is_matmul;
      std::int64_t depth = 1;
      for (std::size_t axis = 0; axis < stages_[at].axes.size(); ++axis) {
        if (ties_[at].axes[axis] >= 0) continue;
        depth = std::min(depth * usual(stages_[at].axes[axis].size), kTaskSize);
      }
      group.depth = std::max(group.depth, depth);
    }
    return group;
  }

  void cut_into_blocks(std::size_t root) {
    Stage& stage = stages_[root];
    const std::vector<int> axes = looped_axes(stage);
    if (axes.empty()) return;
    const Group group = group_of(root, axes.back());
    const Scheduler scheduler(pipeline_, pipeline_.name_of(stage));
    std::vector<std::string> outer;
    outer.reserve(axes.size());
    for (std::size_t at = 0; at < axes.size(); ++at) outer.push_back(stage.loops[at].name);

    // No size's name has a space, so these are free.
    const auto split = [&](const std::string& loop, std::int64_t factor, const char* suffix) {
      const std::string name = loop + suffix;
      scheduler.split(loop, factor, name, loop);
      return name;
    };
    const std::string cols = outer.back();
    const std::int64_t length = usual(stage.axes[axes.back()].size);
    const bool tiles = group.multiplies && axes.size() > 1;
    // Along one axis, a block is some of it. Otherwise it is some rows, which may be cut too.
    std::string blocked = cols;
    std::int64_t item = group.depth;
    std::vector<std::string> inner;
    if (axes.size() > 1) {
      outer.pop_back();
      blocked = outer.back();
      inner.push_back(cols);
      item = group.cuts_columns ? item * std::min(length, kTaskSize) : std::max(item, length);
    }
    outer.pop_back();
    const bool by_row = runs_ == Runs::kCompiled && axes.size() > 1;
    const std::int64_t block = by_row ? 1 : std::max<std::int64_t>(kBlockSize / item, 1);
    const std::int64_t task =
        tiles ? kProductRows : core::round_up(core::ceil_div(kTaskSize, item), block);
    outer.push_back(split(blocked, task, " task"));
    const std::int64_t width = tiles ? kProductCols : std::max(kTaskSize / group.depth, kUsualSize);
    const bool is_narrow = stage.axes[axes.back()].size.is_constant() && length <= width;
    if (axes.size() > 1 && group.cuts_columns && !is_narrow)
      outer.push_back(split(cols, width, " task"));
    std::vector<std::string> order = outer;
    std::string site = "task ";
    if (!tiles && !group.attached.empty()) order.push_back(site = split(blocked, block, " block"));
    order.push_back(blocked);
    order.insert(order.end(), inner.begin(), inner.end());
    scheduler.reorder(order);

    std::string tasks = outer[0];
    for (const std::string& loop : std::span(outer).subspan(1)) {
      scheduler.fuse(tasks, loop, "task ");
      tasks = "task ";
    }
    scheduler.mark(tasks, LoopKind::kGroups);
    for (const Stage* other : group.attached) {
      Scheduler(pipeline_, pipeline_.name_of(*other))
          .compute_at(scheduler, site == "task " ? tasks : site);
    }
  }

  /// True if each axis follows the root's own, or else is the last and whole.
  bool follows_all_blocked(std::size_t at) const {
    const std::vector<int> axes = looped_axes(stages_[at]);
    return std::ranges::all_of(
        axes, [&](int axis) { return ties_[at].axes[axis] == axis || axis == axes.back(); });
  }

  /// Has one stage keep its block where the root's will go. That saves a buffer, and waits for the
  /// output's cache lines while there is work to do.
  void borrow_output(std::size_t root) {
    if (!pipeline_.is_output(stages_[root]) || stages_[root].store.combine) return;
    const Array& output = pipeline_.routine.arrays[stages_[root].array()];
    for (std::size_t at = 0; at < root; ++at) {
      Array& array = pipeline_.routine.arrays[stages_[at].array()];
      if (ties_[at].root == root && !stages_[at].store.combine &&
          stages_[root].reads(stages_[at].array()) && array.shape == output.shape &&
          array.dtype == output.dtype && follows_all_blocked(at)) {
        array.lies_in = stages_[root].array();
        return;
      }
    }
  }

  /// Vectors run along the axis whose elements are adjacent in what the stage reads.
  void order_innermost(Stage& stage) const {
    std::vector<Stage::Loop>& loops = stage.loops;
    const auto is_free = [&](const Stage::Loop& loop) {
      return loop.kind == LoopKind::kSerial && loop.step == 1 && !loop.fused &&
             !loop.name.ends_with(" block");
    };
    const auto free = std::find_if_not(loops.rbegin(), loops.rend(), is_free).base();
    const auto reduced = std::find_if(free, loops.end(), std::mem_fn(&Stage::Loop::reduced));
    if (reduced != free && reduced != loops.end()) {
      const auto column = reduced - 1;
      const auto is_adjacent = [&](const Access& read) {
        return !read.at.empty() && read.at.back().uses(column->var);
      };
      if (std::ranges::any_of(stage.store.value.operands, is_adjacent) &&
          (stage.is_matmul || !reduces_last_axis(stage))) {
        std::rotate(column, reduced, loops.end());
      }
    }
    for (auto loop = loops.end() - std::min<std::ptrdiff_t>(loops.end() - free, 2);
         loop != loops.end(); ++loop) {
      loop->kind = LoopKind::kVector;
    }
    stage.arranged = true;
  }

  static bool reduces_last_axis(const Stage& stage) {
    return std::ranges::any_of(stage.store.value.operands, [&](const Access& read) {
      return !read.at.empty() && read.at.back().uses(stage.loops.back().var);
    });
  }

  Pipeline& pipeline_;
  std::vector<Stage>& stages_;
  Runs runs_;
  std::vector<Tie> ties_;
};

}  // namespace

void schedule_automatically(Pipeline& pipeline, Runs runs) { AutoScheduler(pipeline, runs).run(); }

}  // namespace atb::compiler
