#include "compiler/stages.h"

#include <algorithm>
#include <map>

#include "core/fail.h"
#include "expr/op_table.h"

namespace atb::compiler {
namespace {

using expr::Expr;
using expr::Id;
using expr::Node;
using expr::Op;

// So that a stage fits a Program, with room for an accumulator and for what spelling out adds.
constexpr std::size_t kMostLeaves = 12;
constexpr std::size_t kMostNodes = 48;

/// A name that `taken` does not object to.
template <class F>
std::string unique(const std::string& wish, const F& taken) {
  std::string name = wish;
  for (int copy = 2; taken(name); ++copy) name = core::cat(wish, "_", copy);
  return name;
}

ArrayId add_local(Routine& routine, const std::string& wish, DataType type, Shape shape) {
  const std::string name = unique(wish, [&](const std::string& each) {
    return std::ranges::count(routine.arrays, each, &Array::name) != 0;
  });
  return routine.add_array({name, Array::Role::kLocal, type, std::move(shape)});
}

/// Returns the position on the new axis.
Index add_axis(Routine& routine, Stage& stage, const Index& size, bool reduced) {
  const std::string wish = size.is_constant() ? core::cat(reduced ? "r" : "i", stage.axes.size())
                                              : routine.variables[size.terms()[0].var].name;
  const std::string name = unique(wish, [&](const std::string& each) {
    return std::ranges::count(stage.loops, each, &Stage::Loop::name) != 0;
  });
  const Stage::Axis& axis = stage.axes.emplace_back(Stage::Axis{
      routine.add_variable(name + "_first"), routine.add_variable(name + "_count"), size, reduced});
  if (size == Index(1)) return 0;
  const Var var = routine.add_variable(name);
  stage.loops.push_back({name, var, reduced});
  stage.limits.push_back(Index::of(axis.count) - Index::of(var));
  return Index::of(axis.first) + Index::of(var);
}

Stage stage_over(Routine& routine, ArrayId id) {
  Stage stage{.store = Stmt::store({id}, {})};
  for (const Index& size : routine.arrays[id].shape) {
    stage.store.target.at.push_back(add_axis(routine, stage, size, false));
  }
  return stage;
}

/// The element of an array that broadcasts to this position.
Access element_at(const Routine& routine, ArrayId id, std::span<const Index> position) {
  const Shape& shape = routine.arrays[id].shape;
  Access access{id};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    access.at.push_back(shape[axis] == Index(1) ? 0 : position.last(shape.size())[axis]);
  }
  return access;
}

bool is_costly(Op op) {
  return op == Op::kDiv || op == Op::kFloorDiv || op == Op::kMod || op == Op::kPow ||
         op == Op::kExpNonpositive || (op >= Op::kReciprocal && op <= Op::kErf) ||
         (op >= Op::kGelu && op <= Op::kSigmoid);
}

/// As the GEMM does with f16 and bf16, when a formula runs with no kernel.
void round_around_product(Node& node, Expr& expr) {
  if (node.op != Op::kMatmul) return;
  for (Id& arg : std::span(node.args).first(2)) arg = expr.apply(Op::kNarrow, {arg});
  node = {.op = Op::kNarrow, .args = {expr.append(node)}};
}

class Cutter {
 public:
  Cutter(Formula formula, Routine routine) : pipeline_{std::move(routine), {}} {
    formula.become(expr::simplify(formula.expr, round_around_product));
    for (const Formula::Param& param : formula.params) {
      pipeline_.routine.add_array(
          {.name = param.name, .role = Array::Role::kParam, .default_value = param.default_value});
    }
    const std::vector<DataType> types = Inferred(formula.expr, pipeline_.routine).types;
    const std::vector<DataType> inputs = pipeline_.routine.array_types();
    expr::Rewritten plain = expr::spell_out(formula.expr, inputs);
    for (const auto& [name, id] : formula.outputs) {
      outputs_.push_back({name, expr::restore_type(plain.expr, inputs, plain.ids[id], types[id])});
    }
    for (const auto& [name, id] : formula.named) names_.try_emplace(plain.ids[id], name);
    inferred_.emplace(plain.expr, pipeline_.routine);
    // The shapes now say all that a broadcast did.
    for (Node node : plain.expr.nodes()) {
      if (node.op == Op::kBroadcast) node.op = Op::kNarrow;
      expr_.append(node);
    }
  }

  Pipeline run(Cuts cuts) {
    Routine& routine = pipeline_.routine;
    routine.trusted = true;
    choose_cuts(cuts);
    std::vector<std::pair<ArrayId, Id>> copies;
    for (const auto& [name, id] : outputs_) {
      const ArrayId array =
          routine.add_array({name, Array::Role::kOutput, inferred_->types[id], shape(id)});
      if (!cut_.contains(id) || !arrays_.try_emplace(id, array).second)
        copies.emplace_back(array, id);
    }
    for (const Id id : cut_) {
      if (!arrays_.contains(id)) {
        const std::string wish =
            names_.contains(id) ? names_[id] : std::string(expr::to_string(expr_[id].op));
        arrays_[id] = add_local(routine, wish, inferred_->types[id], shape(id));
      }
      pipeline_.stages.push_back(stage_of(id));
    }
    for (const auto& [array, id] : copies) {
      Stage& stage = pipeline_.stages.emplace_back(stage_over(routine, array));
      stage.store.value = value_at(id, stage.store.target.at, -1);
    }
    return std::move(pipeline_);
  }

 private:
  const Shape& shape(Id id) const { return inferred_->shapes[id]; }
  bool is_computed(Id id) const { return expr::arity(expr_[id].op) != 0; }
  ArrayId array_of(Id id) const {
    return expr_[id].op == Op::kInput ? expr_[id].input : arrays_.at(id);
  }

  void choose_cuts(Cuts cuts) {
    // For each node that is needed, the stages that it is computed in or read by.
    std::map<Id, std::set<Id>, std::greater<>> users;
    for (const auto& [name, id] : outputs_) {
      users[id];
      if (is_computed(id)) cut_.insert(id);
    }
    for (const auto& [id, stages] : users) {
      const Node& node = expr_[id];
      if (!is_computed(id)) continue;
      const auto repeats = [&, own = id](Id stage) {
        const bool reduces = expr::is_reduction(expr_[stage].op);
        return shape(own) != shape(reduces ? expr_[stage].args[0] : stage);
      };
      const bool shared = (stages.size() > 1 && is_costly(node.op)) ||
                          (node.op != Op::kNarrow && std::ranges::any_of(stages, repeats));
      if (!expr::is_elementwise(node.op) || (cuts == Cuts::kFew ? names_.contains(id) : shared)) {
        cut_.insert(id);
      }
      for (const Id arg : expr::args_of(node)) {
        if (node.op == Op::kMatmul && expr_[arg].op != Op::kInput) cut_.insert(arg);
        std::set<Id>& theirs = users[arg];
        if (cut_.contains(id)) {
          theirs.insert(id);
        } else {
          // Two are enough to tell.
          for (const Id stage : stages) {
            if (theirs.size() < 2 || repeats(stage)) theirs.insert(stage);
          }
        }
      }
    }
    // From the inputs on, so that each sees the cuts below it.
    std::set<Id> needed;
    for (const auto& [id, stages] : users) needed.insert(id);
    for (const Id id : needed) {
      const expr::Extract part = part_of(id, id);
      if (part.leaves.size() <= kMostLeaves && part.expr.nodes().size() <= kMostNodes) continue;
      for (const Id arg : expr::args_of(expr_[id])) {
        if (is_computed(arg)) cut_.insert(arg);
      }
    }
  }

  /// What `id` needs, down to the stages other than `own`.
  expr::Extract part_of(Id id, Id own) const {
    return expr::extract(expr_, id, [&](Id each) { return each != own && cut_.contains(each); });
  }

  Compute value_at(Id id, std::span<const Index> position, Id own) const {
    expr::Extract part = part_of(id, own);
    Compute value{.expr = std::move(part.expr)};
    for (const Id leaf : part.leaves) {
      value.operands.push_back(element_at(pipeline_.routine, array_of(leaf), position));
    }
    return value;
  }

  Stage stage_of(Id id) {
    Stage stage = stage_over(pipeline_.routine, arrays_[id]);
    if (expr_[id].op == Op::kMatmul) {
      add_product(stage, expr_[id]);
    } else if (expr::is_reduction(expr_[id].op)) {
      add_reduction(stage, expr_[id]);
    } else {
      stage.store.value = value_at(id, stage.store.target.at, id);
    }
    return stage;
  }

  void add_reduction(Stage& stage, const Node& node) {
    const Shape& from = shape(node.args[0]);
    const std::vector<bool> folded = reduced_axes(node, from.size());
    std::vector<Index> position;
    Compute count = Compute::of(1);
    auto kept = stage.store.target.at.begin();
    for (std::size_t axis = 0; axis < from.size(); ++axis) {
      position.push_back(folded[axis] ? add_axis(pipeline_.routine, stage, from[axis], true)
                                      : *kept);
      if (folded[axis]) count = Compute::apply(Op::kMul, Compute::of(from[axis]), count);
      if (!folded[axis] || node.keep_dims) ++kept;
    }
    stage.reduction = node;
    stage.domain = from;
    stage.store.value = value_at(node.args[0], position, -1);
    stage.store.combine = node.op == Op::kMaxOf   ? Op::kMax
                          : node.op == Op::kMinOf ? Op::kMin
                                                  : Op::kAdd;
    if (node.op != Op::kMeanOf) return;
    const Access& sum = stage.store.target;
    stage.finish = Stmt::store(
        sum, Compute::apply(Op::kDiv, Compute::of(sum), Compute::cast(count, DataType::kF32)));
  }

  void add_product(Stage& stage, const Node& node) {
    const Shape& a = shape(node.args[0]);
    const Shape& b = shape(node.args[1]);
    const Index k = add_axis(pipeline_.routine, stage, a.back(), true);
    std::vector<Index> batch = stage.store.target.at;
    const auto take = [&] {
      Index last = batch.back();
      batch.pop_back();
      return last;
    };
    const Index col = b.size() > 1 ? take() : k;
    const Index row = a.size() > 1 ? take() : k;
    const auto operand = [&](Id id, const Index& first, const Index& last) {
      std::vector<Index> position = batch;
      position.insert(position.end(), {first, last});
      return Compute::of(element_at(pipeline_.routine, array_of(id), position));
    };
    stage.store.value = Compute::apply(
        Op::kMul, operand(node.args[0], row, k),
        node.transpose_b ? operand(node.args[1], col, k) : operand(node.args[1], k, col));
    stage.store.combine = Op::kAdd;
    stage.is_matmul = true;
  }

  Pipeline pipeline_;
  Expr expr_;
  std::optional<Inferred> inferred_;
  std::vector<Formula::Named> outputs_;
  std::map<Id, std::string> names_;
  std::set<Id> cut_;
  std::map<Id, ArrayId> arrays_;
};

}  // namespace

bool Stage::reads(ArrayId id) const {
  return std::ranges::count(store.value.operands, id, &Access::array) != 0;
}

Pipeline make_stages(const Formula& formula, Routine routine, Cuts cuts) {
  return Cutter(formula, std::move(routine)).run(cuts);
}

Stage copy_stage(Routine& routine, ArrayId from) {
  const Array source = routine.arrays[from];
  Stage stage =
      stage_over(routine, add_local(routine, source.name + "_local", source.dtype, source.shape));
  stage.store.value = Compute::of({from, stage.store.target.at});
  stage.is_copy = true;
  return stage;
}

}  // namespace atb::compiler
