#include "tests/devices/devices.h"

#include <algorithm>
#include <cstdlib>
#include <sstream>
#include <string>

namespace atb::test {
namespace {

std::string default_names() {
  const auto has = [](DeviceType type) {
    return std::ranges::any_of(available_devices(),
                               [&](const DeviceInfo& info) { return info.device.type == type; });
  };
  if (!has(DeviceType::kCuda)) return "opencl";
  return has(DeviceType::kOpenCl) ? "opencl,cuda" : "cuda";
}

}  // namespace

const std::vector<Context>& device_contexts() {
  // Never destroyed, since a driver may have shut down by then.
  static const std::vector<Context>& contexts = *new std::vector<Context>([] {
    const char* const wanted = std::getenv("ATB_TEST_DEVICES");
    std::istringstream names(wanted != nullptr ? wanted : default_names());
    std::vector<Context> made;
    for (std::string name; std::getline(names, name, ',');) {
      made.emplace_back(ContextOptions{.threads = 1, .device = name});
    }
    return made;
  }());
  return contexts;
}

}  // namespace atb::test
