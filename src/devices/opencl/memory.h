// Addresses for OpenCL's buffers, which have none. Each gets a range of the host's address space
// that cannot be read or written, so no host pointer is ever taken for a device's.
#pragma once

#include <sys/mman.h>

#include <cstdint>
#include <map>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <utility>

#include "atb/tensor.h"
#include "devices/opencl/api.h"

namespace atb::devices::opencl {

/// Of one device. It outlives its buffers.
class Memory {
 public:
  struct Place {
    cl_mem buffer = nullptr;
    std::size_t offset = 0;
  };

  Memory(cl_device_id id, Device device)
      : device_(device),
        name_(to_string(device)),
        capacity_(info_of<cl_ulong>(id, CL_DEVICE_GLOBAL_MEM_SIZE)),
        largest_(info_of<cl_ulong>(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE)),
        is_host_(info_of<cl_device_type>(id, CL_DEVICE_TYPE) & CL_DEVICE_TYPE_CPU) {}

  Buffer allocate(cl_context context, std::size_t bytes) {
    std::unique_lock lock(mutex_);
    if (bytes > largest_) refuse(bytes, core::cat("one buffer holds at most ", largest_));
    // Drivers that allocate on first use would accept any total.
    if (bytes + used_ > capacity_) {
      refuse(bytes, core::cat(used_, " of the device's ", capacity_, " are in use"));
    }
    // In the host's memory, this flag has PoCL allocate now, while it can still report a failure.
    const cl_mem_flags flags = CL_MEM_READ_WRITE | (is_host_ ? CL_MEM_ALLOC_HOST_PTR : 0);
    cl_int status = CL_SUCCESS;
    Block block{.bytes = bytes};
    block.buffer.reset(
        api().create_buffer(context, flags, bytes > 0 ? bytes : 1, nullptr, &status));
    if (status != CL_SUCCESS) {
      refuse(bytes, core::cat(error_text(status), " (OpenCL error ", status, ")"));
    }
    void* const first =
        mmap(nullptr, bytes + kGap, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (first == MAP_FAILED) refuse(bytes, "the process has no address space left");
    blocks_.emplace(number_of(first), std::move(block));
    used_ += bytes;
    lock.unlock();
    return {first, bytes, std::shared_ptr<void>(first, [this](void* at) { release(at); }), device_};
  }

  /// Nothing unless these bytes lie in one buffer. No bytes may also lie just past its end.
  std::optional<Place> find(const void* first, std::size_t bytes) const {
    const std::shared_lock lock(mutex_);
    auto after = blocks_.upper_bound(number_of(first));
    if (after == blocks_.begin()) return std::nullopt;
    const auto& [start, block] = *--after;
    const std::size_t offset = number_of(first) - start;
    const bool inside = bytes == 0 ? offset < block.bytes + kGap
                                   : offset < block.bytes && bytes <= block.bytes - offset;
    return inside ? std::optional(Place{block.buffer.get(), offset}) : std::nullopt;
  }

  /// The same, but throws.
  Place at(const void* first, std::size_t bytes) const {
    const std::optional<Place> place = find(first, bytes);
    if (!place) {
      core::refuse(name_, ": a tensor does not lie in this device's memory; get that from ",
                   "Context::allocate, empty or to_device, and keep it alive");
    }
    return *place;
  }

 private:
  struct Block {
    Owned<cl_mem, &Api::release_buffer> buffer{};
    std::size_t bytes = 0;
  };

  /// After each buffer, so that its end is not the start of another.
  static constexpr std::size_t kGap = 4096;

  static std::uintptr_t number_of(const void* address) {
    return reinterpret_cast<std::uintptr_t>(address);
  }

  [[noreturn]] void refuse(std::size_t bytes, const std::string& why) const {
    core::fail(ErrorCode::kOutOfMemory, name_, ": out of memory: cannot allocate ", bytes,
               " bytes: ", why);
  }

  /// The driver keeps the buffer until the work that uses it has finished.
  void release(void* first) {
    if (has_forked()) return;
    const std::unique_lock lock(mutex_);
    const std::size_t bytes = blocks_.extract(number_of(first)).mapped().bytes;
    used_ -= bytes;
    munmap(first, bytes + kGap);
  }

  Device device_;
  std::string name_;
  std::size_t capacity_;
  std::size_t largest_;
  bool is_host_;
  mutable std::shared_mutex mutex_;
  std::map<std::uintptr_t, Block> blocks_;
  std::size_t used_ = 0;
};

}  // namespace atb::devices::opencl
