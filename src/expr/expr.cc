#include "expr/expr.h"

#include <algorithm>

#include "core/fail.h"
#include "expr/op_table.h"

namespace atb::expr {

Id Expr::append(const Node& node) {
  const Id id = size();
  for (const Id arg : args_of(node)) {
    if (arg < 0 || arg >= id) {
      core::fail(ErrorCode::kInternal, to_string(node.op), " reads node ", arg,
                 " of an expression that has ", id);
    }
  }
  nodes_.push_back(node);
  return id;
}

std::string_view to_string(Op op) { return info_of(op).name; }

std::size_t arity(Op op) { return info_of(op).arity; }

Expr Expr::of(Op op) {
  Expr expr;
  Node node{.op = op};
  for (std::size_t i = 0; i < arity(op); ++i) node.args.at(i) = expr.input(i);
  expr.append(node);
  return expr;
}

Id Expr::input(std::size_t index) { return append({.input = static_cast<std::int32_t>(index)}); }

Id Expr::apply(Op op, std::initializer_list<Id> args) {
  if (args.size() != arity(op)) {
    core::fail(ErrorCode::kInternal, to_string(op), " got ", args.size(), " arguments, but takes ",
               arity(op));
  }
  Node node{.op = op};
  std::ranges::copy(args, node.args.begin());
  return append(node);
}

Id Expr::cast(Id arg, DataType to) { return append({.op = Op::kCast, .args = {arg}, .to = to}); }

Id Expr::constant(double value, DataType type) {
  return append({.op = Op::kConstant, .to = type, .value = value});
}

Id Expr::constant_like(double value, Id like) {
  return append({.op = Op::kConstant, .like = like, .value = value});
}

Id Expr::splice(const Expr& other, std::span<const Id> inputs) {
  if (other.nodes_.empty() || inputs.size() < other.input_count()) {
    core::fail(ErrorCode::kInternal, "spliced an expression of ", other.nodes_.size(),
               " nodes and ", other.input_count(), " inputs onto ", inputs.size(), " values");
  }
  // By index, since `other` may be this expression.
  std::vector<Id> ids(other.nodes_.size());
  for (std::size_t i = 0; i < ids.size(); ++i) {
    const Node node = renumbered(other.nodes_[i], ids);
    ids[i] = node.op == Op::kInput ? inputs[node.input] : append(node);
  }
  return ids.back();
}

std::size_t Expr::input_count() const {
  std::int32_t count = 0;
  for (const Node& node : nodes_) {
    if (node.op == Op::kInput) count = std::max(count, node.input + 1);
  }
  return static_cast<std::size_t>(count);
}

DataType result_type(const Expr& expr, std::span<const DataType> inputs) {
  std::vector<DataType> types(expr.nodes().size());
  infer_types(expr, inputs, types);
  return types.back();
}

}  // namespace atb::expr
