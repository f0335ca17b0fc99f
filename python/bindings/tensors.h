// Arrays in and out, without a copy.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

#include "atb/tensor.h"
#include "python/bindings/arguments.h"

namespace atb::python {

/// Views an atb.Tensor or anything with __dlpack__, and keeps it alive. None is an absent tensor.
/// Errors call it `what`, followed by `index` if there is one. The producer of an array in CUDA
/// memory is asked to have it ready on `stream`.
Tensor to_tensor(nb::handle value, std::string_view what, std::optional<std::size_t> index = {},
                 std::optional<std::int64_t> stream = {});
/// The same, but None is refused.
Tensor to_present_tensor(nb::handle value, std::string_view what,
                         std::optional<std::int64_t> stream = {});

/// From its name, such as "f32".
DataType to_data_type(nb::handle value);

/// A NumPy array, or an atb.Tensor if NumPy cannot hold it.
nb::object from_tensor(const Tensor& tensor);

/// Adds Tensor and pack_weight.
void bind_tensors(nb::module_& module);

}  // namespace atb::python
