// The part of a graph's work that depends on shapes, and so is done in each `setup`.
#pragma once

#include <span>
#include <vector>

#include "graph/program.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::graph {

/// Checks every node, and gives the types and shapes of the graph's outputs.
std::vector<TensorDesc> infer_program(const Program& program, runtime::Values inputs);

/// Adds the steps of every stage, and sets `outputs` to the graph's results.
void lower_program(const Program& program, runtime::Builder& builder, runtime::Values inputs,
                   std::span<runtime::Value> outputs);

}  // namespace atb::graph
