// A stream is an in-order command queue, and an event a marker in it.
#pragma once

#include <memory>
#include <mutex>
#include <string>
#include <utility>

#include "core/device.h"
#include "devices/opencl/api.h"
#include "devices/opencl/memory.h"
#include "devices/opencl/program.h"

namespace atb::devices::opencl {

class Event final : public core::Event {
 public:
  Event(cl_event handle, std::string name) : handle_(handle), name_(std::move(name)) {}

  void wait() override {
    cl_event handle = handle_.get();
    check(api().wait_for_events(1, &handle), name_, "wait for an event");
  }

  double seconds_since(const core::Event& earlier) const override {
    return static_cast<double>(nanoseconds() - static_cast<const Event&>(earlier).nanoseconds()) *
           1e-9;
  }

 private:
  std::int64_t nanoseconds() const {
    cl_ulong time = 0;
    // A later marker may report that it has finished before this one does.
    cl_event handle = handle_.get();
    api().wait_for_events(1, &handle);
    check(api().get_event_time(handle, CL_PROFILING_COMMAND_END, sizeof(time), &time, nullptr),
          name_, "read an event's time");
    return static_cast<std::int64_t>(time);
  }

  Owned<cl_event, &Api::release_event> handle_;
  std::string name_;
};

class Stream final : public core::Stream {
 public:
  Stream(cl_context context, cl_device_id id, std::string name, const Memory& memory)
      : name_(std::move(name)), memory_(memory) {
    cl_int status = CL_SUCCESS;
    queue_.reset(api().create_queue(context, id, CL_QUEUE_PROFILING_ENABLE, &status));
    check(status, name_, "open a stream");
  }
  Stream(const Stream&) = delete;
  Stream& operator=(const Stream&) = delete;
  /// Work that is left running could outlive the host memory that it copies, or the driver.
  ~Stream() override {
    if (!has_forked()) api().finish(queue_.get());
  }

  void copy(void* to, const void* from, std::size_t bytes, core::Direction direction) override {
    if (bytes == 0 || to == from) return;
    if (direction == core::Direction::kToDevice) {
      auto [buffer, offset] = memory_.at(to, bytes);
      check(api().enqueue_write(queue_.get(), buffer, CL_FALSE, offset, bytes, from, 0, nullptr,
                                nullptr),
            name_, "copy to the device");
      return;
    }
    auto [buffer, offset] = memory_.at(from, bytes);
    if (direction == core::Direction::kToHost) {
      check(api().enqueue_read(queue_.get(), buffer, CL_FALSE, offset, bytes, to, 0, nullptr,
                               nullptr),
            name_, "copy to the host");
      return;
    }
    const Memory::Place target = memory_.at(to, bytes);
    check(api().enqueue_copy(queue_.get(), buffer, target.buffer, offset, target.offset, bytes, 0,
                             nullptr, nullptr),
          name_, "copy within the device");
  }

  void launch(const core::Launch& launch) override {
    const auto& kernel = static_cast<const Kernel&>(*launch.kernel);
    const std::scoped_lock lock(kernel.mutex);
    cl_uint index = 0;
    const auto pass = [&](const void* value, std::size_t bytes) {
      check(api().set_argument(kernel.handle.get(), index++, bytes, value), name_,
            "launch a kernel");
    };
    for (const void* array : launch.arrays) {
      const Memory::Place place = array != nullptr ? memory_.at(array, 0) : Memory::Place();
      const auto offset = static_cast<cl_long>(place.offset);
      pass(static_cast<const void*>(&place.buffer), sizeof(cl_mem));
      pass(&offset, sizeof(offset));
    }
    for (const std::int64_t& integer : launch.integers) pass(&integer, sizeof(integer));
    for (const float& real : launch.floats) pass(&real, sizeof(real));
    const auto workers = static_cast<std::size_t>(launch.workers);
    const std::size_t all = workers * static_cast<std::size_t>(launch.groups);
    check(api().enqueue_kernel(queue_.get(), kernel.handle.get(), 1, nullptr, &all, &workers, 0,
                               nullptr, nullptr),
          name_, "launch a kernel");
  }

  std::unique_ptr<core::Event> record(bool /*timed*/) override {
    cl_event marker = nullptr;
    check(api().enqueue_marker(queue_.get(), 0, nullptr, &marker), name_, "record an event");
    auto event = std::make_unique<Event>(marker, name_);
    flush();
    return event;
  }

  void flush() override { check(api().flush(queue_.get()), name_, "start its work"); }
  void finish() override { check(api().finish(queue_.get()), name_, "finish its work"); }

 private:
  std::string name_;
  const Memory& memory_;
  Owned<cl_command_queue, &Api::release_queue> queue_;
};

}  // namespace atb::devices::opencl
