// Everything that is known of each op, in one table.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "expr/expr.h"
#include "kernels/elementwise.h"

namespace atb::expr {

/// The types that an op's arguments may have. They all have the same one, but for kWhere's first.
enum class Takes : std::uint8_t { kAny, kFloat, kNumber, kNumberOrBool, kBool };

struct OpInfo {
  Op op;
  std::string_view name;
  std::uint8_t arity;
  Takes takes;
  /// Null for an op that a Program makes out of others.
  kernels::ElementwiseKernel kernels::ElementwiseKernels::* kernel = nullptr;
  /// Otherwise the result has its arguments' type.
  bool gives_bool = false;
  /// For f32, if not null: the same with a second argument that is constant along each row.
  kernels::ElementwiseKernel kernels::ElementwiseKernels::* with_scalar = nullptr;
};

const OpInfo& info_of(Op op);
std::span<const OpInfo> all_ops();

/// The earlier nodes that a node reads.
inline std::span<const Id> args_of(const Node& node) {
  return std::span(node.args).first(info_of(node.op).arity);
}

inline bool takes_type_from_node(const Node& node) {
  return node.op == Op::kConstant && node.to == DataType::kNone;
}

/// With ids[i] in place of each earlier node i that it refers to.
inline Node renumbered(Node node, std::span<const Id> ids) {
  for (Id& arg : std::span(node.args).first(arity(node.op))) arg = ids[arg];
  if (takes_type_from_node(node)) node.like = ids[node.like];
  return node;
}

/// How many of an op's first arguments are conditions, and so bool.
std::size_t condition_count(Op op);

/// The result of an op on numbers that have no type yet, if it is such a number too.
std::optional<double> fold_numbers(Op op, double a, double b);

/// Sets the type of each node, and throws as result_type does.
void infer_types(const Expr& expr, std::span<const DataType> inputs, std::span<DataType> types);

}  // namespace atb::expr
