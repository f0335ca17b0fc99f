#include "graph/passes/passes.h"

#include <utility>

#include "core/fail.h"

namespace atb::graph {
namespace {

std::vector<Stage> stage_per_node(const Graph& graph) {
  std::vector<Stage> stages;
  stages.reserve(graph.nodes.size());
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    if (!graph.nodes[id].at_setup) stages.push_back({.members = {id}});
  }
  return stages;
}

// Written here, once, so that `setup` builds no text.
void write_texts(Program& program) {
  Graph& graph = program.graph;
  for (const Node& node : graph.nodes) program.wheres.push_back(where(node));
  for (Stage& stage : program.stages) {
    const Node* previous = nullptr;
    for (const NodeId id : stage.members) {
      const Node& node = graph.nodes[id];
      // The nodes that an importer made of one share its name.
      if (previous != nullptr && previous->name == node.name) continue;
      previous = &node;
      if (!stage.covers.empty()) stage.covers += " + ";
      stage.covers += node.name + node.also;
    }
  }
  if (!program.optimize) program.notes.emplace_back("not optimised: the graph's option says so");
  for (const Change& change : graph.changes) {
    program.notes.push_back(core::cat(change.what, ": ", change.names.text()));
  }
  for (std::string& note : std::exchange(graph.notes, {})) program.notes.push_back(std::move(note));
}

}  // namespace

Program compile(GraphParam param, const WeightType& weights) {
  const CompileOptions options{.optimize = param.optimize, .weights = weights};
  const std::vector<std::string> output_names = param.outputs;
  Graph graph = read_param(std::move(param));
  return compile(std::move(graph), output_names, options);
}

Program compile(Graph graph, std::span<const std::string> output_names,
                const CompileOptions& options) {
  const bool optimize = options.optimize;
  const bool converts = !options.weights.keeps_all();
  const bool rewrites = optimize && (converts || !options.is_rewritten);
  mark_updates(graph);
  sort_nodes(graph);
  copy_self_reads(graph);
  inline_graphs(graph);
  OperationInfo info = describe_graph(graph, output_names);

  if (rewrites) {
    drop_dead_nodes(graph);
    merge_duplicates(graph);
    drop_unused_tensors(graph);
  }
  // Whether or not it optimises, a graph converts the same weights.
  fold_constants(graph, rewrites || converts);
  if (rewrites || converts) matmul_to_linear(graph);
  if (converts) convert_weights(graph, options.weights);
  if (rewrites) {
    absorb_biases(graph);
    merge_siblings(graph);
    pack_weights(graph);
  }
  drop_unused_tensors(graph);
  own_constants(graph);
  mark_setup_nodes(graph);
  std::vector<Stage> stages = optimize ? fuse(graph) : stage_per_node(graph);

  Program program{.graph = std::move(graph),
                  .info = std::move(info),
                  .stages = std::move(stages),
                  .optimize = optimize};
  write_texts(program);
  return program;
}

}  // namespace atb::graph
