#include <bit>
#include <boost/container_hash/hash.hpp>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <numeric>
#include <utility>
#include <variant>

#include "core/fail.h"
#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

// Two things are the same if they have the same key. Each list in a key starts with its length.
using Key = std::vector<std::uint64_t>;
using Table = boost::unordered_flat_map<Key, std::size_t>;

template <class T>
void append(Key& key, const T& value) {
  if constexpr (std::is_same_v<T, double>) {
    key.push_back(std::bit_cast<std::uint64_t>(value));  // 0 and −0 are different params.
  } else if constexpr (std::is_pointer_v<T>) {
    key.push_back(reinterpret_cast<std::uintptr_t>(value));
  } else if constexpr (std::is_scalar_v<T>) {
    key.push_back(static_cast<std::uint64_t>(value));
  } else if constexpr (!std::is_same_v<T, std::monostate>) {
    key.push_back(value.size());
    for (const auto element : value) append(key, element);
  }
}

Key key_of(const Tensor& tensor) {
  Key key;
  append(key, tensor.data());
  append(key, tensor.dtype());
  append(key, tensor.layout());
  append(key, tensor.shape());
  append(key, tensor.strides());
  append(key, tensor.owner() != nullptr);
  return key;
}

Key key_of(const runtime::Operator& op) {
  Key key;
  append(key, op.info().type);
  // Only a built-in operator is known to be nothing more than its params.
  append(key, op.param_struct() == nullptr ? &op : nullptr);
  for (const auto& [name, value] : op.params()) {
    append(key, value.index());
    std::visit([&](const auto& held) { append(key, held); },
               static_cast<const ParamValue::variant&>(value));
  }
  return key;
}

}  // namespace

void merge_duplicates(Graph& graph) {
  std::vector<TensorId> kept(graph.tensors.size());
  std::iota(kept.begin(), kept.end(), TensorId{0});
  Table constants;
  for (TensorId id = 0; id < kept.size(); ++id) {
    if (const Tensor* tensor = graph.constant(id)) {
      kept[id] = constants.try_emplace(key_of(*tensor), id).first->second;
    }
  }

  Table operators;
  Table nodes;
  for (NodeId position = 0; position < graph.nodes.size(); ++position) {
    Node& node = graph.nodes[position];
    for (TensorId& id : node.inputs) id = id == kNone ? kNone : kept[id];
    if (node.op->has_effect()) continue;

    Key key{operators.try_emplace(key_of(*node.op), operators.size()).first->second};
    key.push_back(node.bias_from.empty() ? 0 : 1);
    key.insert(key.end(), node.inputs.begin(), node.inputs.end());
    while (key.back() == kNone) key.pop_back();
    NodeId& first = nodes.try_emplace(std::move(key), position).first->second;
    if (first == position) continue;

    const Node& twin = graph.nodes[first];
    const bool twin_is_updated = has_updated_output(graph, twin);
    if (twin_is_updated || has_updated_output(graph, node)) {
      graph.notes.push_back(core::cat("not merged: ", core::quote(node.name), " with ",
                                      core::quote(twin.name), ": one's output is updated"));
      if (twin_is_updated) first = position;
      continue;
    }
    for (std::size_t i = 0; i < node.outputs.size(); ++i) kept[node.outputs[i]] = twin.outputs[i];
    graph.changed("merged as duplicates of earlier nodes").add(node.name);
    node.op = nullptr;
  }
  for (TensorId& id : graph.outputs) id = kept[id];
  erase_emptied_nodes(graph);
}

}  // namespace atb::graph
