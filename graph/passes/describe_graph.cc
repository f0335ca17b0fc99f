#include <utility>

#include "atb/infer_op_params.h"
#include "core/fail.h"
#include "graph/passes/passes.h"
#include "ops/shape_pattern.h"

namespace atb::graph {

OperationInfo describe_graph(const Graph& graph, std::span<const std::string> output_names) {
  OperationInfo info{.type = std::string(Graph::kType), .summary = "An operation made of nodes."};
  // For each tensor, which graph input it is, and which one's memory it has after updates.
  std::vector<std::size_t> is_input(graph.tensors.size(), kNone);
  std::vector<std::size_t> lies_in(graph.tensors.size(), kNone);
  const std::vector<bool> decides = find_shape_sources(graph).tensors;
  for (const TensorId id : graph.inputs) {
    const Symbol& symbol = graph.tensors[id];
    is_input[id] = info.inputs.size();
    if (symbol.updated) lies_in[id] = info.inputs.size();
    info.inputs.push_back({.name = symbol.name,
                           .decides_shape = decides[id],
                           .updated = symbol.updated,
                           .accepts_packed = true});
  }

  for (const Node& node : graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] == kNone || is_input[node.inputs[i]] == kNone) continue;
      InputInfo& input = info.inputs[is_input[node.inputs[i]]];
      if (const auto* expected = runtime::param_of<ExpectParam>(*node.op)) {
        input.data_types = {expected->dtype};
        if (auto shape = ops::parse_shape_pattern(expected->shape)) input.shape = std::move(shape);
      }
      if (!accepts_packed(node, i)) input.accepts_packed = false;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      if (const auto same = runtime::output_info(*node.op, i).same_as_input) {
        lies_in[node.outputs[i]] = lies_in[node.inputs[*same]];
      }
    }
  }

  for (std::size_t i = 0; i < graph.outputs.size(); ++i) {
    const TensorId id = graph.outputs[i];
    const Tensor* constant = graph.constant(id);
    if (constant != nullptr && constant->layout() != Layout::kStrided) {
      core::refuse("graph output ", graph.quoted(id), " is a packed weight; outputs are dense");
    }
    if (is_input[id] != kNone) info.inputs[is_input[id]].accepts_packed = false;
    OutputInfo& output = info.outputs.emplace_back(OutputInfo{.name = output_names[i]});
    // If it is listed again, that output is a copy.
    if (lies_in[id] != kNone) output.same_as_input = std::exchange(lies_in[id], kNone);
  }
  return info;
}

}  // namespace atb::graph
