#pragma once

#include <memory>

#include "atb/operation.h"
#include "python/bindings/arguments.h"

namespace atb::python {

/// atb.Operation
struct PyOperation {
  std::shared_ptr<const Operation> operation;
};

/// atb.Graph
struct PyGraph : PyOperation {};

/// Adds Plan, Operation and the registry's functions.
void bind_operations(nb::module_& module);
void bind_graph(nb::module_& module);
void bind_encoder(nb::module_& module);

}  // namespace atb::python
