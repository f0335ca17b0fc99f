// Where CUDA's functions come from. Tests put stand-ins here.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "devices/drivers.h"

namespace atb::devices::cuda {

/// The address of a library's function. Throws kNotFound if either is missing.
using Lookup = std::function<void*(const char* symbol)>;

/// In the first of these files that loads. None is loaded before a function is asked for.
Lookup library(std::vector<std::string> names);
/// For "nvrtc" or "cublasLt", in the newest release that a driver for this major version can run.
Lookup toolkit_library(const std::string& name, int driver_major);

struct Libraries {
  Lookup driver{};
  /// If empty, the installed toolkit's.
  Lookup nvrtc{};
  Lookup cublas{};
};

/// As cuda_devices, but with new accelerators each time.
Found find_devices(const Libraries& libraries);

}  // namespace atb::devices::cuda
