// From the tensors of a product to the batch of matrices that a GEMM driver works on.
#pragma once

#include <cstdint>

#include "gemm/problem.h"
#include "runtime/value.h"

namespace atb::ops {

/// `reads` is in the order of gemm::Read, with the shapes that Product gives them. The last axis of
/// A may be in a kernel's form, so K is given apart.
gemm::Problem describe_problem(runtime::Values reads, const runtime::Value& output,
                               std::int64_t depth);

}  // namespace atb::ops
