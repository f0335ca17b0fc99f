#pragma once

#include <string>
#include <vector>

#include "expr/expr.h"
#include "graph/ir.h"

namespace atb::graph {

/// One node, or several that run as one.
struct Stage {
  /// In order. Only the outputs of the last are stored.
  std::vector<NodeId> members{};
  /// The first member takes the others as its epilogue.
  bool headed = false;
  /// What fused members compute from `operands`. If headed, operand 0 is the head's result.
  expr::Expr expr{};
  std::vector<TensorId> operands{};
  /// For explain(): "ffn.up + gelu".
  std::string covers{};
};

/// An elementwise node's inputs, with an absent one for each more that its expression reads.
std::vector<TensorId> arguments(const Node& node);

/// Joins the expressions of `members`, which are elementwise except perhaps for the first.
Stage fused_stage(const Graph& graph, std::vector<NodeId> members);

}  // namespace atb::graph
