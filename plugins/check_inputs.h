// Inventing inputs for an operator that says only which types it takes.
#pragma once

#include <string>
#include <vector>

#include "atb/operation.h"

namespace atb::plugins {

/// Seeded sets of inputs that `operation` validates, from empty to large enough for threads. Sets
/// `refusal` to its reason for refusing a typical one, if it does.
std::vector<std::vector<Tensor>> generate_inputs(const Operation& operation, std::string& refusal);

/// A contiguous copy of a strided tensor, with the type `dtype`.
Tensor converted(const Tensor& tensor, DataType dtype);

}  // namespace atb::plugins
