// What the passes make of a GraphParam: all that `setup` needs, worked out ahead of it.
#pragma once

#include <string>
#include <vector>

#include "atb/operation_info.h"
#include "graph/ir.h"
#include "graph/stage.h"

namespace atb::graph {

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
