// What the passes make of a GraphParam: all that `setup` needs, worked out ahead of it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "atb/operation_info.h"
#include "expr/expr.h"
#include "graph/ir.h"

namespace atb::graph {

/// Stands between the members in Stage::covers.
inline constexpr std::string_view kCoversSeparator = " + ";

/// One node, or several that run as one.
struct Stage {
  /// In order. Only the outputs of the last are stored.
  std::vector<NodeId> members{};
  /// The first member takes the others as its epilogue.
  bool headed = false;
  /// What several members compute from `operands`. If headed, operand 0 is the head's result.
  expr::Expr expr{};
  std::vector<TensorId> operands{};
  /// For explain(): "ffn.up + gelu".
  std::string covers{};
};

struct Program {
  Graph graph{};
  OperationInfo info{};
  std::vector<Stage> stages{};
  /// where() of each node.
  std::vector<std::string> wheres{};
  /// The lines that every plan's explain() has.
  std::vector<std::string> notes{};
  bool optimize = true;
};

}  // namespace atb::graph
