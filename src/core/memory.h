#pragma once

#include <cstddef>

#include "atb/tensor.h"

namespace atb::core {

/// Uninitialised host memory aligned to Buffer::kAlignment; in huge pages if it is large.
/// Throws kOutOfMemory.
Buffer allocate(std::size_t bytes);

}  // namespace atb::core
