#include "devices/drivers.h"

namespace atb::devices {

const Found& opencl_devices() {
  static const Found kNone{.reason = "this build has no driver for it"};
  return kNone;
}

}  // namespace atb::devices
