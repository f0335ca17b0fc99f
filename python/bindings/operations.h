#pragma once

#include <cstdint>
#include <memory>
#include <optional>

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
void bind_decoder(nb::module_& module);
void bind_plugins(nb::module_& module);
void bind_inspection(nb::module_& module);

/// From a list of arrays, or a dict of them by name. `stream` is as for to_tensor.
std::vector<Tensor> to_inputs(const Operation& operation, nb::handle inputs,
                              std::optional<std::int64_t> stream = {});
/// The same with outputs, unless `out` is None.
TensorPack to_pack(const Operation& operation, nb::handle inputs, nb::handle out,
                   std::optional<std::int64_t> stream = {});

/// The exception of a Python function that the Error with this message stands for, if any.
nb::object take_cause(std::string_view message);
/// Raises such an exception if it is one that no caller should swallow, as KeyboardInterrupt is.
void raise_interrupt();

}  // namespace atb::python
