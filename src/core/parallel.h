// How kernels spread work over a context's threads.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "atb/context.h"

namespace atb::core {

/// Scratch up to this size lies on each thread's stack, where it is hot and costs no workspace.
inline constexpr std::size_t kStackScratchBytes = std::size_t{48} * 1024;

/// The threads that one step may use, and the scratch that it asked for. Nothing here allocates.
/// How work is cut into tasks may depend on threads(), but no result may: a sum is never split
/// at a place that depends on it.
class Parallel {
 public:
  /// Runs everything on the calling thread.
  Parallel() = default;
  /// `scratch` holds `threads` blocks of `scratch_bytes`, or is null if those fit on the stack.
  Parallel(ThreadPool* pool, int threads, std::byte* scratch, std::size_t scratch_bytes)
      : pool_(pool), threads_(threads), scratch_(scratch), scratch_bytes_(scratch_bytes) {}

  int threads() const { return threads_; }

  /// Calls f(task, scratch) for each task in [0, count). `scratch` is the thread's own, 64-byte
  /// aligned. Each thread takes a run of neighbouring tasks in ascending order, and then helps the
  /// others. If a task throws, so does this.
  template <class F>
  void tasks(std::int64_t count, const F& f) const {
    run(count, &f, [](const void* state, std::int64_t task, int /*thread*/, std::byte* scratch) {
      (*static_cast<const F*>(state))(task, scratch);
    });
  }

  /// As `tasks`, but calls f(task, thread). No two calls at once have the same `thread`, which is
  /// below threads().
  template <class F>
  void numbered_tasks(std::int64_t count, const F& f) const {
    run(count, &f, [](const void* state, std::int64_t task, int thread, std::byte* /*scratch*/) {
      (*static_cast<const F*>(state))(task, thread);
    });
  }

  /// Calls f(begin, end) on ranges that cover [0, count). `cost` is about how many elements one
  /// item reads; work too small to pay for a second thread stays on this one.
  template <class F>
  void ranges(std::int64_t count, std::int64_t cost, const F& f) const {
    const std::int64_t grain = kMinTaskCost / std::max<std::int64_t>(cost, 1) + 1;
    if (threads_ == 1 || count < 2 * grain) {
      if (count > 0) f(std::int64_t{0}, count);
      return;
    }
    const std::int64_t parts = std::min(count / grain, kTasksPerThread * threads_);
    tasks(parts, [&](std::int64_t part, std::byte*) {
      f(count * part / parts, count * (part + 1) / parts);
    });
  }

  /// At most `threads` of the same threads, with other scratch.
  Parallel with(int threads, std::byte* scratch, std::size_t scratch_bytes) const {
    return {pool_, std::min(threads, threads_), scratch, scratch_bytes};
  }

  /// The same scratch, on the calling thread alone.
  Parallel serial() const { return {nullptr, 1, scratch_, scratch_bytes_}; }

 private:
  static constexpr std::int64_t kMinTaskCost = 8192;
  // Enough that a thread which starts late or is preempted holds the others up only briefly.
  static constexpr std::int64_t kTasksPerThread = 4;

  using TaskFunction = void (*)(const void* state, std::int64_t task, int thread,
                                std::byte* scratch);
  struct Job;
  void run(std::int64_t count, const void* state, TaskFunction function) const;

  ThreadPool* pool_ = nullptr;
  int threads_ = 1;
  std::byte* scratch_ = nullptr;
  std::size_t scratch_bytes_ = 0;
};

}  // namespace atb::core
