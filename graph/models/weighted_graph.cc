#include "graph/models/weighted_graph.h"

#include <utility>

namespace atb::models {

WeightedGraph::WeightedGraph(std::vector<std::string> inputs, bool f32_weights,
                             const Context& context)
    : param_{.inputs = std::move(inputs)}, f32_weights_(f32_weights), context_(context) {}

std::string WeightedGraph::node(const std::string& name, NodeOperation operation,
                                std::vector<std::string> inputs) {
  param_.nodes.push_back({std::move(operation), std::move(inputs), {name}, name});
  return name;
}

std::string WeightedGraph::embedding(const Checkpoint& weights, const Module& module,
                                     const std::string& indices, const Dims& shape) {
  const Tensor table = weights.weight(module.key + ".weight", shape);
  std::string rows =
      node(module.name, GatherParam{}, {constant(module.name + ".weight", table), indices});
  if (table.dtype() == DataType::kF32) return rows;
  return node(module.name + ".f32", CastParam{.to = DataType::kF32}, {rows});
}

std::string WeightedGraph::linear(const Checkpoint& weights, const Module& module,
                                  const std::string& x, const Projection& projection) {
  Tensor weight = weights.weight(module.key + ".weight", {projection.to, projection.from});
  if (f32_weights_ && weight.dtype() != DataType::kF32) weight = copy_as_f32(weight);
  std::string bias;
  if (projection.bias) {
    bias = constant(module.name + ".bias",
                    copy_as_f32(weights.weight(module.key + ".bias", {projection.to})));
  }
  return node(module.name, LinearParam{.activation = projection.activation},
              {x, constant(module.name + ".weight", std::move(weight)), bias, projection.residual});
}

std::string WeightedGraph::layer_norm(const Checkpoint& weights, const Module& module,
                                      const std::string& x, std::int64_t size, float epsilon,
                                      const std::string& residual) {
  // Checkpoints converted from TensorFlow keep its names.
  const auto vector = [&](const char* name, const char* old_name) {
    const bool old =
        !weights.contains(module.key + name) && weights.contains(module.key + old_name);
    return constant(module.name + name,
                    copy_as_f32(weights.weight(module.key + (old ? old_name : name), {size})));
  };
  return node(module.name, LayerNormParam{.epsilon = epsilon},
              {x, vector(".weight", ".gamma"), vector(".bias", ".beta"), residual});
}

std::shared_ptr<const GraphOperation> WeightedGraph::finish(const std::string& output) && {
  param_.nodes.back().outputs = {output};
  param_.outputs = {output};
  return make_operation(std::move(param_));
}

std::string WeightedGraph::constant(const std::string& name, Tensor tensor) {
  param_.constants[name] = std::move(tensor);
  return name;
}

Tensor WeightedGraph::copy_as_f32(const Tensor& tensor) const {
  return make_operation(CastParam{.to = DataType::kF32})->run({tensor}, context_).front();
}

}  // namespace atb::models
