// A nested graph has been through the passes itself, so it holds no graphs, and its packed weights
// are shared as they are. Its nodes take its place in the order, which keeps updates right: the
// outer graph was sorted knowing which inputs it updates.
#include <numeric>
#include <utility>

#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

// `aliases` gets the outputs of `call` that turn out to be second names for other tensors.
void expand(Graph& graph, const Node& call, const Graph& nested, std::vector<TensorId>& aliases) {
  const std::string prefix = call.name + "/";
  std::vector<TensorId> outer(nested.tensors.size(), kNone);
  for (std::size_t i = 0; i < call.inputs.size(); ++i) outer[nested.inputs[i]] = call.inputs[i];
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    const TensorId id = nested.outputs[i];
    if (outer[id] == kNone && nested.constant(id) == nullptr) outer[id] = call.outputs[i];
  }
  for (TensorId id = 0; id < outer.size(); ++id) {
    if (outer[id] != kNone) continue;
    outer[id] = graph.add_tensor(nested.tensors[id]);
    graph.tensors.back().name.insert(0, prefix);
  }

  for (Node node : nested.nodes) {
    for (TensorId& id : node.inputs) id = id == kNone ? kNone : outer[id];
    for (TensorId& id : node.outputs) id = outer[id];
    node.name.insert(0, prefix);
    if (!node.bias_from.empty()) node.bias_from.insert(0, prefix);
    graph.nodes.push_back(std::move(node));
  }

  // No node writes an output that is an input, a constant or a repeat of an earlier output.
  for (std::size_t i = 0; i < call.outputs.size(); ++i) {
    const TensorId from = outer[nested.outputs[i]];
    const TensorId to = call.outputs[i];
    if (from != to && (graph.tensors[from].updated || graph.tensors[to].updated)) {
      graph.nodes.push_back(alias_node(graph, from, to));
    } else {
      aliases[to] = from;
    }
  }
  for (const Change& change : nested.changes) graph.changed(change.what).add(change.names, prefix);
}

}  // namespace

void inline_graphs(Graph& graph) {
  std::vector<TensorId> aliases(graph.tensors.size());
  std::iota(aliases.begin(), aliases.end(), TensorId{0});
  std::vector<Node> nodes = std::exchange(graph.nodes, {});
  graph.nodes.reserve(nodes.size());
  for (Node& node : nodes) {
    for (TensorId& id : node.inputs) id = id == kNone ? kNone : aliases[id];
    if (const auto* nested = runtime::param_of<Graph>(*node.op)) {
      expand(graph, node, *nested, aliases);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  for (TensorId& id : graph.outputs) id = aliases[id];
}

}  // namespace atb::graph
