// The part of a graph's work that depends on shapes, and so is done in each `setup`.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/program.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::graph {

/// Checks every node, and gives the types and shapes of the graph's outputs.
std::vector<TensorDesc> infer_program(const Program& program, runtime::Values inputs);

/// Adds the steps of `stages`, which cover the program's nodes, and sets `outputs` to the graph's
/// results. It calls `before` with each stage's number.
void lower_program(const Program& program, std::span<const Stage> stages, runtime::Builder& builder,
                   runtime::Values inputs, std::span<runtime::Value> outputs,
                   const std::function<void(std::size_t)>& before = {});

}  // namespace atb::graph
