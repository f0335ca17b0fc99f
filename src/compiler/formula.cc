#include "compiler/formula.h"

#include <algorithm>
#include <optional>

#include "compiler/names.h"
#include "core/fail.h"
#include "core/shapes.h"
#include "expr/op_table.h"
#include "expr/text.h"

namespace atb::compiler {
namespace {

using core::refuse;
using expr::Expr;
using expr::Id;
using expr::Node;
using expr::Op;

/// True for x − max(x).
bool is_shifted(const Expr& expr, const Node& node) {
  if (node.op != Op::kSub) return false;
  const Node& shift = expr[node.args[1]];
  return shift.op == Op::kMaxOf && shift.keep_dims && shift.args[0] == node.args[0];
}

/// True if the value is computed from reductions, and from no other tensor.
bool is_reduced(const Expr& expr, Id id, std::size_t tensors) {
  const auto reduction = [&](Id each) { return expr::is_reduction(expr[each].op); };
  const std::vector<Id> leaves = expr::extract(expr, id, reduction).leaves;
  return std::ranges::any_of(leaves, reduction) && std::ranges::all_of(leaves, [&](Id leaf) {
           return reduction(leaf) || std::cmp_greater_equal(expr[leaf].input, tensors);
         });
}

class ShapeRules {
 public:
  ShapeRules(const Routine& routine, const std::vector<Shape>& shapes)
      : routine_(routine), shapes_(shapes) {}

  Shape of(const Node& node) const {
    if (node.op == Op::kInput) return routine_.arrays[node.input].shape;
    if (node.op == Op::kConstant) return {};
    Shape shape = shapes_[node.args[0]];
    if (node.op == Op::kLike) return shape;
    if (node.op == Op::kMatmul) return product(node, shape, shapes_[node.args[1]]);
    if (expr::is_reduction(node.op)) return reduced(node, shape);
    for (const Id arg : expr::args_of(node).subspan(1)) {
      std::optional<Shape> both = broadcast(shape, shapes_[arg]);
      if (!both) {
        const bool open = routine_.is_open(shape) || routine_.is_open(shapes_[arg]);
        refuse_pair(
            node, shape, shapes_[arg],
            core::cat("they do not broadcast: from the last axis, sizes must be the same or 1",
                      open ? ", and '...' may meet only '...' or no axis" : ""));
      }
      shape = std::move(*both);
    }
    return shape;
  }

 private:
  [[noreturn]] void refuse_pair(const Node& node, const Shape& a, const Shape& b,
                                std::string_view why) const {
    refuse(expr::to_string(node.op), " got the shapes ", describe(routine_, a), " and ",
           describe(routine_, b), ", but ", why);
  }

  std::optional<Shape> broadcast(Shape a, Shape b) const {
    if (a.size() < b.size()) std::swap(a, b);
    // The axes of "..." are not known, so nothing else may lie among them.
    if (routine_.is_open(b) && a.size() > b.size()) return std::nullopt;
    if (a.size() == b.size() && routine_.is_open(a) != routine_.is_open(b)) return std::nullopt;
    for (std::size_t axis = 0; axis < b.size(); ++axis) {
      Index& size = a[a.size() - b.size() + axis];
      if (size == Index(1)) size = b[axis];
      if (b[axis] != Index(1) && b[axis] != size) return std::nullopt;
    }
    return a;
  }

  Shape reduced(const Node& node, const Shape& from) const {
    const std::vector<bool> folded = reduced_axes(node, from.size());
    const bool counts_from_first = node.axes >> kMaxRank != 0;
    if (routine_.is_open(from) &&
        (counts_from_first || (folded[0] && (node.axes != 0 || node.keep_dims)))) {
      refuse(expr::to_string(node.op), " got the shape ", describe(routine_, from),
             ", so it must count its axes from the last and leave out '...', or keep no axis");
    }
    Shape shape;
    for (std::size_t axis = 0; axis < from.size(); ++axis) {
      if (!folded[axis] || node.keep_dims) shape.push_back(folded[axis] ? Index(1) : from[axis]);
    }
    return shape;
  }

  Shape product(const Node& node, const Shape& a, const Shape& b) const {
    if (a.empty() || b.empty()) refuse_pair(node, a, b, "each needs at least one axis");
    const auto batch = [](const Shape& shape) {
      return Shape(shape.begin(), shape.end() - std::min<std::ptrdiff_t>(std::ssize(shape), 2));
    };
    if ((routine_.is_open(a) && (a.size() == 1 || (a.size() == 2 && b.size() > 2))) ||
        (routine_.is_open(b) && b.size() <= 2)) {
      refuse_pair(node, a, b, "'...' may stand only for the batch, or for rows by one matrix");
    }
    const bool k_is_last = b.size() == 1 || node.transpose_b;
    if (a.back() != b[b.size() - (k_is_last ? 1 : 2)]) refuse_pair(node, a, b, "their K differs");
    std::optional<Shape> shape = broadcast(batch(a), batch(b));
    if (!shape) refuse_pair(node, a, b, "their leading axes do not broadcast");
    if (a.size() > 1) shape->push_back(a[a.size() - 2]);
    if (b.size() > 1) shape->push_back(b[b.size() - (k_is_last ? 2 : 1)]);
    return *shape;
  }

  const Routine& routine_;
  const std::vector<Shape>& shapes_;
};

}  // namespace

void Formula::become(expr::Rewritten rewritten) {
  expr = std::move(rewritten.expr);
  for (auto* const list : {&outputs, &named}) {
    for (Named& value : *list) value.id = rewritten.ids[value.id];
  }
}

bool Formula::has(bool (*kind)(Op)) const {
  return std::ranges::any_of(expr.nodes(), kind, &Node::op);
}

OperationInfo info_of(const Formula& formula) {
  OperationInfo info{.type = formula.name};
  for (const std::string& name : formula.inputs) info.inputs.push_back({name, computed_types()});
  for (const auto& [name, value] : formula.params) {
    info.params.push_back({name, ParamType::kFloat, value});
  }
  for (const auto& [name, id] : formula.outputs) info.outputs.push_back({name});
  return info;
}

std::string to_string(const Formula& formula) {
  std::vector<std::string> names;
  names.reserve(formula.inputs.size() + formula.params.size());
  for (const std::string& name : formula.inputs) names.push_back(core::escape(name));
  for (const Formula::Param& param : formula.params) names.push_back(core::escape(param.name));
  // kLike says only what the types will.
  const expr::Rewritten plain = expr::simplify(formula.expr, [](Node& node, const Expr& expr) {
    if (node.op == Op::kLike) node = expr[node.args[0]];
  });
  std::string text;
  for (const auto& [name, id] : formula.outputs) {
    const expr::Extract part = expr::extract(plain.expr, plain.ids[id]);
    std::vector<std::string> leaves;
    leaves.reserve(part.leaves.size());
    for (const Id leaf : part.leaves) leaves.push_back(names[plain.expr[leaf].input]);
    text += core::cat(core::escape(name), ": ", expr::to_string(part.expr, leaves), "\n");
  }
  return text;
}

Formula tidied(Formula formula) {
  const std::size_t tensors = formula.inputs.size();
  formula.become(expr::simplify(formula.expr, [&](Node& node, Expr& expr) {
    if (node.op == Op::kExp && is_shifted(expr, expr[node.args[0]])) node.op = Op::kExpNonpositive;
    if (node.op != Op::kDiv) return;
    // Only these divisors, since the reciprocal of another may overflow.
    const Node divisor = expr[node.args[1]];
    if (divisor.op == Op::kSqrt && is_reduced(expr, divisor.args[0], tensors)) {
      node.args[1] = expr.apply(Op::kRsqrt, {divisor.args[0]});
      node.op = Op::kMul;
    } else if (divisor.op == Op::kSumOf && expr[divisor.args[0]].op == Op::kExpNonpositive) {
      const Node& greatest = expr[expr[expr[divisor.args[0]].args[0]].args[1]];
      if (greatest.axes != divisor.axes) return;
      node.args[1] = expr.apply(Op::kReciprocal, {node.args[1]});
      node.op = Op::kMul;
    }
  }));
  return formula;
}

Formula with_constants(Formula formula, const Params& values) {
  const auto tensors = std::ssize(formula.inputs);
  formula.become(expr::simplify(formula.expr, [&](Node& node, const Expr& /*expr*/) {
    if (node.op != Op::kInput || node.input < tensors) return;
    const ParamValue& value = values.at(formula.params[node.input - tensors].name);
    node = {.op = Op::kConstant, .to = DataType::kF32, .value = std::get<double>(value)};
  }));
  formula.params.clear();
  return formula;
}

std::vector<bool> reduced_axes(const Node& node, std::size_t rank) {
  std::vector<bool> folded(rank, node.axes == 0);
  constexpr int kRank = kMaxRank;
  for (int bit = 0; bit < 2 * kRank; ++bit) {
    if ((node.axes >> bit & 1) == 0) continue;
    const std::size_t axis = core::on_behalf_of(
        expr::to_string(node.op), [&] { return core::resolve_axis(bit - kRank, rank); });
    if (folded[axis]) refuse(expr::to_string(node.op), " lists axis ", axis, " twice");
    folded[axis] = true;
  }
  return folded;
}

Inferred::Inferred(const Expr& expr, const Routine& routine) : types(expr.nodes().size()) {
  expr::infer_types(expr, routine.array_types(), types);
  const ShapeRules rules(routine, shapes);
  for (const Node& node : expr.nodes()) shapes.push_back(rules.of(node));
}

}  // namespace atb::compiler
