// What atb needs of a device other than the CPU. src/devices has one of these for each driver.
//
// Device memory has addresses, so views and offsets work as they do on the host. The host must
// never read through one. Every failure throws Error, with the driver's own reason.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "atb/tensor.h"

namespace atb::core {

struct DeviceTraits {
  std::string name{};     ///< Of the hardware.
  std::string version{};  ///< Of the driver. Cached binaries and profiles hold for one alone.
  /// A CPU behind a driver: a group's workers are a loop on one core, so a few large ones are best.
  bool is_cpu = false;
  bool has_doubles = false;
  int compute_units = 1;
  int max_workers = 1;           ///< In a group.
  std::int64_t local_bytes = 0;  ///< What a group's workers can share.
  std::int64_t memory_bytes = 0;
  int cuda_architecture = 0;  ///< 90 for compute capability 9.0.
  /// Rough peaks for each second, for estimates until there is a profile.
  double float_operations = 0;
  double bytes = 0;
};

/// The name of the one entry point in a kernel's source. Its parameters are Launch's arrays,
/// integers and floats, in that order. In CUDA an array is a `char*`. In OpenCL C it is two: a
/// `__global char*`, and a `long` with the bytes to add to it.
inline constexpr const char* kKernelEntry = "atb_kernel";

/// A kernel that is ready to launch, from any thread and on any stream of its device.
class DeviceKernel {
 public:
  virtual ~DeviceKernel() = default;
};

struct Launch {
  const DeviceKernel* kernel = nullptr;
  std::int64_t groups = 1;  ///< From 1 to 2^31 − 1.
  int workers = 1;
  std::span<const void* const> arrays{};  ///< Any may be null.
  std::span<const std::int64_t> integers{};
  std::span<const float> floats{};
};

/// A point in a stream.
class Event {
 public:
  virtual ~Event() = default;
  /// Returns when all that was enqueued before it has finished.
  virtual void wait() = 0;
  /// By the device's clock. Both have been reached, and are of one stream.
  virtual double seconds_since(const Event& earlier) const = 0;
};

enum class Direction : std::uint8_t { kToDevice, kToHost, kWithinDevice };

/// A queue of work that runs in order. One thread uses it at a time.
class Stream {
 public:
  virtual ~Stream() = default;

  /// These only enqueue, so host memory must stay as it is until the copy has finished.
  virtual void copy(void* to, const void* from, std::size_t bytes, Direction direction) = 0;
  virtual void launch(const Launch& launch) = 0;
  /// Also sees to it that the work before it starts. Only a timed one has `seconds_since`.
  virtual std::unique_ptr<Event> record(bool timed) = 0;
  /// Sees to it that what is enqueued starts, without waiting for it.
  virtual void flush() = 0;
  virtual void finish() = 0;

  /// Has the effect of enqueue(), which only launches kernels, and the same ones whenever `plan`
  /// and `addresses` are the same. So a stream may keep a recording for as long as `plan` lives.
  virtual void replay(const std::weak_ptr<const void>& /*plan*/,
                      std::span<const void* const> /*addresses*/,
                      const std::function<void()>& enqueue) {
    enqueue();
  }
};

/// Any number of threads may use one at once. A process has one for each device, so memory from it
/// serves every context.
class Accelerator {
 public:
  virtual ~Accelerator() = default;

  virtual Device device() const = 0;
  virtual const DeviceTraits& traits() const = 0;

  /// Uninitialised, and aligned to at least 128 bytes. Throws kOutOfMemory. Work that is enqueued
  /// when the last copy of the buffer goes still finishes safely.
  virtual Buffer allocate(std::size_t bytes) = 0;
  /// False if these bytes are known not to be this device's memory.
  virtual bool may_hold(const void* first, std::size_t bytes) const = 0;

  /// From OpenCL C or CUDA, as the device's type says, through the cache on disk.
  virtual std::shared_ptr<const DeviceKernel> build(const std::string& source) = 0;

  /// A new stream, or one that enqueues on the host program's own.
  virtual std::unique_ptr<Stream> open_stream(std::optional<void*> borrowed) = 0;
};

}  // namespace atb::core
