#include "graph/models/weighted_graph.h"

#include <algorithm>
#include <utility>

#include "atb/pack_weight.h"
#include "core/fail.h"
#include "core/packed_format.h"

namespace atb::models {

WeightType WeightType::named(std::string_view name) {
  if (name.empty()) return {};
  for (const DataType dtype : {DataType::kF32, DataType::kF16, DataType::kBf16}) {
    if (name == to_string(dtype)) return {dtype};
  }
  if (name == "int8") return {.layout = Layout::kInt8};
  if (name == "int4") return {.layout = Layout::kInt4Group32};
  core::fail(ErrorCode::kUnsupported, "weights is ", core::quote(name),
             "; give 'f32', 'f16', 'bf16', 'int8' or 'int4', or leave it out for the "
             "checkpoint's own type");
}

WeightedGraph::WeightedGraph(std::vector<std::string> inputs, WeightType weights,
                             const Context& context)
    : param_{.inputs = std::move(inputs)}, weights_(weights), context_(context) {}

std::string WeightedGraph::node(const std::string& name, NodeOperation operation,
                                std::vector<std::string> inputs) {
  param_.nodes.push_back({std::move(operation), std::move(inputs), {name}, name});
  return name;
}

std::string WeightedGraph::embedding(const Checkpoint& weights, const Module& module,
                                     const std::string& indices, const Dims& shape) {
  Tensor table = weights.weight(module.key + ".weight", shape);
  // Fewer rows than a panel would gain nothing.
  if (core::is_quantized(weights_.layout) && shape[0] >= core::kPanelWidth) {
    table = held(module.key, table, {.layout = Layout::kInt8});
  }
  std::string rows =
      node(module.name, GatherParam{}, {constant(module.name + ".weight", table), indices});
  if (table.dtype() == DataType::kF32) return rows;
  return node(module.name + ".f32", CastParam{.to = DataType::kF32}, {rows});
}

std::string WeightedGraph::linear(const Checkpoint& weights, const Module& module,
                                  const std::string& x, const Projection& projection) {
  Tensor weight =
      held(module.key, weights.weight(module.key + ".weight", {projection.to, projection.from}),
           weights_);
  std::string bias;
  if (projection.bias) {
    bias = constant(module.name + ".bias",
                    copy_as(DataType::kF32, weights.weight(module.key + ".bias", {projection.to})));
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
    return constant(
        module.name + name,
        copy_as(DataType::kF32, weights.weight(module.key + (old ? old_name : name), {size})));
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
  bytes_ += core::checked_bytes(tensor.dtype(), tensor.shape(), tensor.layout());
  param_.constants[name] = std::move(tensor);
  return name;
}

Tensor WeightedGraph::copy_as(DataType dtype, const Tensor& tensor) const {
  return make_operation(CastParam{.to = dtype})->run({tensor}, context_).front();
}

Tensor WeightedGraph::held(const std::string& key, const Tensor& weight, WeightType type) const {
  return core::on_behalf_of(core::quote(key + ".weight"), [&] {
    if (core::is_quantized(type.layout)) return pack_weight(weight, type.layout, context_);
    if (type.dtype == DataType::kNone || type.dtype == weight.dtype()) return weight;
    Tensor copy = copy_as(type.dtype, weight);
    const auto is_infinite = [](std::uint16_t half) { return (half & 0x7FFFU) == 0x7C00U; };
    const std::span halves(static_cast<const std::uint16_t*>(copy.data()),
                           static_cast<std::size_t>(copy.size()));
    if (type.dtype == DataType::kF16 && std::ranges::any_of(halves, is_infinite)) {
      core::refuse("it has a value beyond ±65504, which f16 cannot hold; use bf16");
    }
    return copy;
  });
}

}  // namespace atb::models
