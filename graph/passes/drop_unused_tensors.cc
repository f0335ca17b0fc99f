#include <utility>

#include "graph/passes/passes.h"

namespace atb::graph {

void drop_unused_tensors(Graph& graph) {
  std::vector<Symbol> old = std::exchange(graph.tensors, {});
  graph.tensors.reserve(old.size());
  std::vector<TensorId> new_ids(old.size(), kNone);
  const auto keep = [&](std::vector<TensorId>& ids) {
    for (TensorId& id : ids) {
      if (id == kNone) continue;
      if (new_ids[id] == kNone) new_ids[id] = graph.add_tensor(std::move(old[id]));
      id = new_ids[id];
    }
  };
  keep(graph.inputs);
  for (Node& node : graph.nodes) {
    keep(node.inputs);
    keep(node.outputs);
  }
  keep(graph.outputs);
  graph.tensors.shrink_to_fit();
}

}  // namespace atb::graph
