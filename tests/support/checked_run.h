#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <utility>
#include <vector>

#include "atb/graph.h"
#include "atb/operation.h"
#include "tests/support/layouts.h"

namespace atb::test {

/// How the tensors of one call lie in memory.
struct Arrangement {
  /// Input i takes stridings[i % size]. If there are none, inputs that are only read stay as given.
  std::vector<Striding> inputs{Striding::kContiguous};
  Striding outputs = Striding::kContiguous;
  Guard guard = Guard::kAfter;
};

/// Copies of the inputs, and poisoned outputs for them. An updated input is its own output.
TensorPack arrange(const Operation& operation, const std::vector<Tensor>& inputs,
                   const Arrangement& arrangement = {});

/// Runs `operation` on copies of `inputs`, with poisoned outputs and workspace, all against guard
/// pages. Adds a failure to the running test if `execute` allocates, or writes anywhere but to the
/// elements of its outputs and to the workspace.
std::vector<Tensor> checked_run(const Operation& operation, const std::vector<Tensor>& inputs,
                                const Context& context, const Arrangement& arrangement = {});

/// Whether `execute` writes to input i.
bool is_updated(const Operation& operation, std::size_t i);

/// A graph of this one node, and the inputs to run it on. Bit i of `constants` makes input i a
/// constant, unless it is updated or lacks its data.
std::pair<GraphParam, std::vector<Tensor>> as_graph(
    const std::shared_ptr<const Operation>& operation, const std::vector<Tensor>& inputs,
    std::uint64_t constants);
/// None, all but the first input, and all.
inline constexpr std::array<std::uint64_t, 3> kChoicesOfConstants{0, ~1ULL, ~0ULL};

}  // namespace atb::test
