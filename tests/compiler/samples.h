// Inputs and kernels that every back end of the compiler is tried on.
#pragma once

#include <memory>
#include <vector>

#include "atb/kernel.h"
#include "tests/support/tensors.h"

namespace atb::test {

/// Whole numbers from −3 to 3, whose sums are exact in any order.
Tensor small_integers(const Dims& shape, std::uint64_t seed, DataType type = DataType::kF32);

struct Sample {
  std::shared_ptr<dsl::Kernel> kernel;
  std::vector<Tensor> inputs;
};

/// An output for each function and cast that takes this type, named after it, on awkward inputs.
Sample every_function(DataType type);

}  // namespace atb::test
