#include <boost/unordered/unordered_flat_map.hpp>
#include <string_view>
#include <utility>

#include "core/fail.h"
#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

using core::quote;
using core::refuse;

const runtime::Operator& operator_of(const Operation& operation) {
  const runtime::Operator& op = *implementation_of(operation);
  return op.stand_in() != nullptr ? *op.stand_in() : op;
}

void check_node_count(const GraphParam& param) {
  std::size_t count = 0;
  for (const atb::Node& node : param.nodes) {
    const auto& operation = node.operation.get();
    const Graph* nested = operation ? runtime::param_of<Graph>(operator_of(*operation)) : nullptr;
    count += nested != nullptr ? nested->nodes.size() : 1;
  }
  if (count > kMaxNodes) {
    core::fail(ErrorCode::kLimitExceeded, "the graph has ", count,
               " nodes once nested graphs are inlined, but the limit is ", kMaxNodes);
  }
}

class Reader {
 public:
  Graph read(GraphParam& param) {
    ids_.reserve(param.inputs.size() + param.constants.size() + param.nodes.size());
    for (const std::string& name : param.inputs) add_input(name);
    for (auto& [name, tensor] : param.constants) add_constant(name, std::move(tensor));
    graph_.nodes.reserve(param.nodes.size());
    for (const atb::Node& node : param.nodes) add_node(node);
    for (NodeId id = 0; id < param.nodes.size(); ++id) {
      connect(graph_.nodes[id], param.nodes[id].inputs);
    }
    for (const std::string& name : param.outputs) {
      const auto found = ids_.find(name);
      if (found == ids_.end()) refuse("graph output ", quote(name), kUnknown);
      graph_.outputs.push_back(found->second);
    }
    graph_.notes = std::move(param.notes);
    return std::move(graph_);
  }

 private:
  static constexpr std::string_view kUnknown =
      " is unknown; it must be a graph input, a constant or a node's output";

  // Returns kNone if the name is taken.
  TensorId define(const std::string& name, NodeId writer) {
    if (!ids_.emplace(name, graph_.tensors.size()).second) return kNone;
    writers_.push_back(writer);
    return graph_.add_tensor({.name = name});
  }

  std::string already(const std::string& name) const {
    const TensorId id = ids_.at(name);
    if (writers_[id] != kNone) return "already written by " + where(graph_.nodes[writers_[id]]);
    return graph_.constant(id) != nullptr ? "already a constant" : "already a graph input";
  }

  void add_input(const std::string& name) {
    if (name.empty()) refuse("graph input ", graph_.inputs.size(), " needs a name");
    const TensorId id = define(name, kNone);
    if (id == kNone) refuse("graph input ", quote(name), " is listed twice; list it once");
    graph_.inputs.push_back(id);
  }

  void add_constant(const std::string& name, Tensor tensor) {
    if (name.empty()) refuse("a constant needs a name");
    if (!tensor.defined()) {
      refuse("constant ", quote(name), " is an absent tensor; a node's absent input is \"\"");
    }
    if (tensor.device().type != DeviceType::kCpu) {
      core::fail(ErrorCode::kUnsupported, "constant ", quote(name), " must be on the CPU");
    }
    if (tensor.data() == nullptr && tensor.size() > 0) {
      refuse("constant ", quote(name), " has shape ", tensor.shape(), " but no data");
    }
    const TensorId id = define(name, kNone);
    if (id == kNone) {
      refuse("constant ", quote(name), " is ", already(name), "; give it a name of its own");
    }
    graph_.tensors[id].constant = std::make_shared<Tensor>(std::move(tensor));
  }

  void add_node(const atb::Node& given) {
    const NodeId position = graph_.nodes.size();
    Node& node = graph_.nodes.emplace_back(Node{.name = node_name(given, position)});
    if (!given.operation.get()) {
      refuse("node ", quote(node.name),
             ": has no operation; give it a param struct or an Operation");
    }
    // The whole Operation is kept alive, since it may be the user's class that the operator calls.
    node.op = {given.operation.get(), &operator_of(*given.operation.get())};
    if (given.outputs.size() != node.op->output_count()) {
      refuse(where(node), ": lists ", given.outputs.size(), " outputs, but its operation has ",
             node.op->output_count());
    }
    for (const std::string& name : given.outputs) {
      if (name.empty()) refuse(where(node), ": output ", node.outputs.size(), " needs a name");
      const TensorId id = define(name, position);
      if (id == kNone) {
        refuse(where(node), ": output ", quote(name), " is ", already(name),
               "; each name has one writer");
      }
      node.outputs.push_back(id);
    }
  }

  void connect(Node& node, const std::vector<std::string>& names) const {
    try {
      runtime::check_arity(*node.op, names.size());
    } catch (const Error& error) {
      core::rethrow_at(where(node), error);
    }
    node.inputs.assign(names.size(), kNone);
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (const auto found = ids_.find(names[i]); found != ids_.end()) {
        node.inputs[i] = found->second;
      } else if (!names[i].empty()) {
        refuse(where(node), ": input ", quote(names[i]), kUnknown);
      } else if (is_required(*node.op, i)) {
        refuse(where(node), ": input ", i, " (", quote(runtime::input_info(*node.op, i).name),
               ") is required, but is \"\"");
      }
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) {
      const auto same = runtime::output_info(*node.op, i).same_as_input;
      if (same && (*same >= names.size() || node.inputs[*same] == kNone)) {
        refuse(where(node), ": input ", *same, " (",
               quote(runtime::input_info(*node.op, *same).name), ") must be given, since output ",
               graph_.quoted(node.outputs[i]), " is its update");
      }
    }
  }

  Graph graph_;
  boost::unordered_flat_map<std::string_view, TensorId> ids_;
  std::vector<NodeId> writers_;
};

}  // namespace

std::string node_name(const atb::Node& node, std::size_t position) {
  if (!node.name.empty()) return node.name;
  if (!node.outputs.empty() && !node.outputs[0].empty()) return node.outputs[0];
  return core::cat("#", position);
}

Graph read_param(GraphParam param) {
  check_node_count(param);
  return Reader().read(param);
}

}  // namespace atb::graph
