// How much a step does, and about how long that takes where nothing has been measured.
#pragma once

#include "core/device.h"
#include "runtime/step.h"

namespace atb::runtime {

struct Work {
  double operations = 0;
  /// What it must read and write, counting each byte once.
  double bytes = 0;

  friend auto operator<=>(const Work&, const Work&) = default;
};

Work work_of(const Step& step);

/// In seconds, and above 0.
double estimate_on_cpu(const Work& work, int threads);
double estimate_on_device(const Work& work, const core::DeviceTraits& device);
double estimate_transfer(double bytes, const core::DeviceTraits& device);

}  // namespace atb::runtime
