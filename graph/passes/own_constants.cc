#include <cstring>

#include "atb/infer_op_params.h"
#include "core/memory.h"
#include "core/shapes.h"
#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

Tensor copy_of(const Tensor& tensor) {
  if (tensor.size() == 0 && tensor.layout() == Layout::kStrided) {
    return Tensor::empty(tensor.dtype(), tensor.shape());
  }
  const auto [first, last] =
      core::byte_range(tensor.dtype(), tensor.shape(), tensor.strides(), tensor.layout());
  if (last - first > core::checked_bytes(tensor.dtype(), tensor.shape(), tensor.layout())) {
    // It has gaps, which are left behind.
    return make_operation(ExpandParam{})->run({tensor}, Context({.threads = 1}))[0];
  }
  // Keeping the strides keeps a tensor that repeats its elements small.
  const Buffer memory = core::allocate(static_cast<std::size_t>(last - first));
  auto* data = static_cast<std::byte*>(memory.data());
  if (last > first) {
    std::memcpy(data, static_cast<const std::byte*>(tensor.data()) + first,
                static_cast<std::size_t>(last - first));
  }
  return {tensor.dtype(),
          tensor.shape(),
          data - first,
          {.strides = tensor.strides(), .owner = memory.owner(), .layout = tensor.layout()}};
}

}  // namespace

void own_constants(Graph& graph) {
  for (Symbol& symbol : graph.tensors) {
    if (symbol.constant != nullptr && symbol.constant->owner() == nullptr) {
      symbol.constant = std::make_shared<Tensor>(copy_of(*symbol.constant));
    }
  }
}

}  // namespace atb::graph
