// All the weights go into one allocation, large enough for huge pages, in the order that they are
// read. Its pages are touched only as they fill, and each dense weight is let go as soon as it is
// packed, so the memory in use stays close to one copy of the weights.
#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "core/memory.h"
#include "core/shapes.h"
#include "core/types.h"
#include "gemm/pack.h"
#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

struct Job {
  TensorId weight = kNone;
  std::vector<TensorId> parts{};
  std::size_t bytes = 0;
};

bool can_pack(const Tensor& tensor) {
  const DataType type = tensor.dtype();
  return tensor.rank() == 2 && tensor.size() > 0 && (core::is_float(type) || core::is_byte(type));
}

// A weight that came packed joins the others only if that leaves no second copy.
bool is_held_alone(const Symbol& symbol) {
  return symbol.constant.use_count() == 1 && symbol.constant->owner().use_count() == 1;
}

// For each constant weight, why it must stay dense, or "".
std::vector<std::string> find_dense_readers(const Graph& graph) {
  std::vector<std::string> reasons(graph.tensors.size());
  for (const TensorId id : graph.outputs) reasons[id] = "it is also a graph output";
  for (const Node& node : graph.nodes) {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const TensorId id = node.inputs[i];
      if (graph.constant(id) != nullptr && can_pack(*graph.constant(id)) && reasons[id].empty() &&
          !accepts_packed(node, i)) {
        reasons[id] = where(node) + " needs it dense";
      }
    }
  }
  return reasons;
}

Job make_job(const Graph& graph, TensorId weight, std::vector<TensorId> parts) {
  const Tensor& first = *graph.constant(parts[0]);
  Dims shape{0, first.shape()[1]};
  std::int64_t bytes = 0;
  for (const TensorId part : parts) {
    shape[0] += graph.constant(part)->shape()[0];
    bytes = core::checked_bytes(first.dtype(), shape, gemm::once_packed(first.layout()));
  }
  return {weight, std::move(parts),
          static_cast<std::size_t>(core::round_up(bytes, Buffer::kAlignment))};
}

std::vector<Job> find_jobs(Graph& graph) {
  const std::vector<std::string> reasons = find_dense_readers(graph);
  std::vector<bool> seen(graph.tensors.size());
  std::vector<Job> jobs;
  for (const Node& node : graph.nodes) {
    if (!has_weight(node) || seen[node.inputs[1]]) continue;
    const TensorId id = node.inputs[1];
    seen[id] = true;
    const Tensor* constant = graph.constant(id);
    if (!graph.tensors[id].parts.empty()) {
      jobs.push_back(make_job(graph, id, std::exchange(graph.tensors[id].parts, {})));
    } else if (constant == nullptr) {
      continue;
    } else if (constant->layout() != Layout::kStrided) {
      if (can_pack(*constant) && is_held_alone(graph.tensors[id]))
        jobs.push_back(make_job(graph, id, {id}));
    } else if (!can_pack(*constant)) {
      graph.notes.push_back("not packed: " + graph.quoted(id) +
                            ": it is not a matrix of floats or bytes with elements");
    } else if (!reasons[id].empty()) {
      graph.notes.push_back("not packed: " + graph.quoted(id) + ": " + reasons[id]);
    } else {
      jobs.push_back(make_job(graph, id, {id}));
    }
  }
  return jobs;
}

}  // namespace

void pack_weights(Graph& graph) {
  const std::vector<Job> jobs = find_jobs(graph);
  if (jobs.empty()) return;
  std::size_t total = 0;
  for (const Job& job : jobs) {
    total += job.bytes;
    if (total > static_cast<std::size_t>(core::kMaxTensorBytes)) {
      core::fail(ErrorCode::kLimitExceeded, "the packed weights take more than 2^47 bytes");
    }
  }

  const Buffer arena = core::allocate(total);
  auto* next = static_cast<std::byte*>(arena.data());
  for (const Job& job : jobs) {
    std::vector<Tensor> parts;
    for (const TensorId id : job.parts) {
      parts.push_back(*std::exchange(graph.tensors[id].constant, nullptr));
      graph.changed("packed").add(graph.tensors[id].name);
    }
    Symbol& symbol = graph.tensors[job.weight];
    symbol.constant =
        std::make_shared<Tensor>(gemm::join(parts, Buffer(next, job.bytes, arena.owner())));
    symbol.in_arena = true;
    next += job.bytes;
  }
}

}  // namespace atb::graph
