// Running the kernel compiler's work on devices.
#pragma once

#include <vector>

#include "atb/operation.h"
#include "tests/support/checks.h"

namespace atb::test {

/// The first of device_contexts(), described to the compiler as a small GPU without f64. So PoCL
/// runs the kernels that a GPU would get.
const Context& gpu_like_context();

/// That, and each real GPU.
std::vector<Context> gpu_contexts();

/// The kernels that it has been asked to build so far.
int gpu_like_builds();

/// Moves the inputs to the device and the outputs back. It fails the test if the cpu does the work.
std::vector<Tensor> run_on_device(const Operation& operation, const std::vector<Tensor>& inputs,
                                  const Context& context);

}  // namespace atb::test
