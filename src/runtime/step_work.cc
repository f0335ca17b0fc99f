#include "runtime/step_work.h"

#include <algorithm>
#include <cmath>

namespace atb::runtime {
namespace {

// What one core of a recent server sustains.
constexpr double kCoreOperations = 60e9;
constexpr double kCoreBytes = 15e9;

double distinct_bytes(const Value& value) {
  if (!value.present()) return 0;
  Dims shape = value.shape;
  for (std::size_t axis = 0; axis < value.strides.size(); ++axis) {
    if (value.strides[axis] == 0) shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  return static_cast<double>(core::checked_bytes(value.dtype, shape, value.layout));
}

}  // namespace

Work work_of(const Step& step) {
  Work work{step.float_operations + step.integer_operations, step.bytes};
  if (work.bytes > 0) return work;
  for (const auto* values : {&step.reads, &step.writes}) {
    for (const Value& value : *values) work.bytes += distinct_bytes(value);
  }
  return work;
}

double estimate_on_cpu(const Work& work, int threads) {
  // Cores share the way to memory.
  return 0.2e-6 + std::max(work.operations / (kCoreOperations * threads),
                           work.bytes / (kCoreBytes * std::sqrt(threads)));
}

double estimate_on_device(const Work& work, const core::DeviceTraits& device) {
  // Kernels written for GPUs reach a small part of what the cpu's own do on the same cores.
  if (device.is_cpu) return 20e-6 + 8 * estimate_on_cpu(work, device.compute_units);
  // The peaks are rarely reached, and a node that is wrongly moved costs more than one left alone.
  return 5e-6 + std::max(work.operations / std::max(0.2 * device.float_operations, 1e9),
                         work.bytes / std::max(0.5 * device.bytes, 1e9));
}

double estimate_transfer(double bytes, const core::DeviceTraits& device) {
  return (device.is_cpu ? 30e-6 : 12e-6) + bytes / 8e9;
}

}  // namespace atb::runtime
