#include <functional>
#include <queue>
#include <utility>

#include "core/fail.h"
#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

struct Edge {
  NodeId from = kNone;
  NodeId to = kNone;
  TensorId tensor = kNone;
  /// `to` updates the tensor that `from` reads. Otherwise it reads what `from` writes.
  bool is_update = false;
};

// The edges that leave each node.
std::vector<std::vector<Edge>> find_edges(const Graph& graph) {
  std::vector<NodeId> writers(graph.tensors.size(), kNone);
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const TensorId output : graph.nodes[id].outputs) writers[output] = id;
  }
  const std::vector<NodeId> updaters = find_updaters(graph);
  std::vector<std::vector<Edge>> edges(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    for (const TensorId input : graph.nodes[id].inputs) {
      if (input == kNone) continue;
      if (const NodeId writer = writers[input]; writer != kNone) {
        edges[writer].push_back({writer, id, input, false});
      }
      if (const NodeId updater = updaters[input]; updater != kNone && updater != id) {
        edges[id].push_back({id, updater, input, true});
      }
    }
  }
  return edges;
}

// Each node that still waits does so for another that waits, so walking back ends on a cycle.
[[noreturn]] void refuse_cycle(const Graph& graph, const std::vector<std::vector<Edge>>& edges,
                               const std::vector<std::size_t>& waiting) {
  std::vector<Edge> blockers(graph.nodes.size());
  NodeId start = kNone;
  for (NodeId id = graph.nodes.size(); id-- > 0;) {
    if (waiting[id] == 0) continue;
    start = id;
    for (const Edge& edge : edges[id]) blockers[edge.to] = edge;
  }
  for (std::vector<bool> seen(graph.nodes.size()); !seen[start]; start = blockers[start].from) {
    seen[start] = true;
  }

  NameList names;
  std::string update;
  NodeId id = start;
  do {
    const Edge& edge = blockers[id];
    names.add(graph.nodes[id].name);
    if (edge.is_update && update.empty()) {
      update = core::cat("; ", core::quote(graph.nodes[edge.from].name), " reads ",
                         graph.quoted(edge.tensor), ", so it must run before ",
                         core::quote(graph.nodes[id].name), " updates that");
    }
    id = edge.from;
  } while (id != start);
  core::refuse(where(graph.nodes[start]), ": is in a cycle, each node waiting for the next and ",
               "the last for the first: ", names.text(), update);
}

}  // namespace

void sort_nodes(Graph& graph) {
  const std::vector<std::vector<Edge>> edges = find_edges(graph);
  std::vector<std::size_t> waiting(graph.nodes.size());
  for (const std::vector<Edge>& leaving : edges) {
    for (const Edge& edge : leaving) ++waiting[edge.to];
  }

  // Always taking the first node that is ready leaves a valid order as it is.
  std::priority_queue<NodeId, std::vector<NodeId>, std::greater<>> ready;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (waiting[id] == 0) ready.push(id);
  }
  std::vector<Node> sorted;
  sorted.reserve(graph.nodes.size());
  while (!ready.empty()) {
    const NodeId id = ready.top();
    ready.pop();
    sorted.push_back(std::move(graph.nodes[id]));
    for (const Edge& edge : edges[id]) {
      if (--waiting[edge.to] == 0) ready.push(edge.to);
    }
  }
  if (sorted.size() < graph.nodes.size()) refuse_cycle(graph, edges, waiting);
  graph.nodes = std::move(sorted);
}

}  // namespace atb::graph
