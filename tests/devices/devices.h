// The devices that the tests run on.
#pragma once

#include <vector>

#include "atb/context.h"

namespace atb::test {

/// One for the first OpenCL device, and one for the first CUDA device if there is one. Throws if
/// there is neither. ATB_TEST_DEVICES, such as "cuda" or "opencl:1,cuda", names others.
const std::vector<Context>& device_contexts();

}  // namespace atb::test
