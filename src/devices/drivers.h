// Finding devices. Each driver's library is loaded when it is first asked for, so a program starts
// on a machine that has none.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "core/device.h"

namespace atb::devices {

struct Found {
  /// In the order of their indices. None takes memory on its device until it is used.
  std::vector<std::shared_ptr<core::Accelerator>> accelerators{};
  /// If there are none, why: "libOpenCL.so.1 could not be loaded: ...".
  std::string reason{};
};

/// Each looks once, and gives the same from then on. Neither throws.
const Found& opencl_devices();
const Found& cuda_devices();

}  // namespace atb::devices
