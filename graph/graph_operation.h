// Between a GraphOperation and its Program.
#pragma once

#include <memory>

#include "atb/graph.h"
#include "graph/program.h"

namespace atb::graph {

std::shared_ptr<GraphOperation> make_graph(Program program);
const Program& program_of(const GraphOperation& graph);

}  // namespace atb::graph
