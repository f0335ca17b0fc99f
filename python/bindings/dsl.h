#pragma once

#include <vector>

#include "atb/kernel.h"
#include "python/bindings/operations.h"

namespace atb::python {

/// atb.dsl.Kernel
struct PyKernel : PyOperation {
  const dsl::Kernel& kernel() const { return static_cast<const dsl::Kernel&>(*operation); }
};

/// From an atb.dsl.Value or a number.
dsl::Value to_value(nb::handle given, std::string_view what);
/// From a list of those, or one.
std::vector<dsl::Value> to_values(nb::handle given, std::string_view what);

void bind_dsl_values(nb::module_& module);
void bind_dsl_kernels(nb::module_& module);
void bind_kernel_builder(nb::module_& module);

}  // namespace atb::python
