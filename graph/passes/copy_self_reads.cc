#include <utility>

#include "graph/passes/passes.h"

namespace atb::graph {

void copy_self_reads(Graph& graph) {
  const std::vector<NodeId> updaters = find_updaters(graph);
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size());
  for (NodeId id = 0; id < nodes.size(); ++id) {
    Node& node = nodes[id];
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId input = node.inputs[i];
      if (input == kNone || updaters[input] != id || updates_input(node, i)) continue;
      node.inputs[i] = graph.add_tensor({.name = graph.tensors[input].name + " before the update"});
      graph.nodes.push_back(alias_node(graph, input, node.inputs[i]));
    }
    graph.nodes.push_back(std::move(node));
  }
}

}  // namespace atb::graph
