// Params, and what operations say about themselves, as Python values.
#pragma once

#include "atb/operation_info.h"
#include "python/bindings/arguments.h"

namespace atb::python {

Params to_params(const nb::kwargs& keywords);
nb::dict from_params(const Params& params);
nb::object from_info(const OperationInfo& info);
nb::list from_descs(const std::vector<TensorDesc>& descs);
nb::object from_status(const Status& status);

}  // namespace atb::python
