#include "core/fail.h"
#include "graph/passes/passes.h"

namespace atb::graph {

void mark_updates(Graph& graph) {
  std::vector<const Node*> updaters(graph.tensors.size());
  for (const Node& node : graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!updates_input(node, i)) continue;
      const TensorId id = node.inputs[i];
      if (graph.constant(id) != nullptr) {
        core::refuse(where(node), ": updates ", graph.quoted(id),
                     ", which is a constant; make it a graph input");
      }
      if (updaters[id] != nullptr) {
        core::refuse(where(node), ": updates ", graph.quoted(id), ", which ", where(*updaters[id]),
                     " also updates; the second update must take the output of the first");
      }
      updaters[id] = &node;
      graph.tensors[id].updated = true;
    }
  }
  for (const TensorId id : graph.outputs) {
    if (updaters[id] != nullptr) {
      core::refuse(where(*updaters[id]), ": updates ", graph.quoted(id),
                   ", which is a graph output; list the name that it has after the update");
    }
  }
}

}  // namespace atb::graph
