// How a kernel on a device reports a bad index. It cannot throw, so it fills in its stream's
// record and leaves out the work that needs the index. Context::synchronize raises the error.
#pragma once

#include <cstdint>
#include <string>

namespace atb::core {

/// The worker that changes `check` from 0, by an atomic compare-and-swap, fills in the rest.
struct DeviceFault {
  std::int32_t check = 0;
  std::int32_t padding = 0;
  std::int64_t found = 0;
  std::int64_t least = 0;
  std::int64_t most = 0;
};

/// A number above 0 for DeviceFault::check, the same for the same text. The error will be
/// "<what> is <found>, but must be from <least> to <most>".
std::int32_t number_check(const std::string& what);

[[noreturn]] void raise(const DeviceFault& fault);

}  // namespace atb::core
