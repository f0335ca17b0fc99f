#include "core/parallel.h"

#include <array>
#include <atomic>
#include <exception>

#include "core/float_mode.h"

namespace atb::core {

/// The tasks of one call, dealt into a queue per thread. Neighbouring tasks share data, and the
/// same thread gets the same part of each step, so most of what it reads is already in its own
/// cache.
struct Parallel::Job {
  struct alignas(64) Queue {
    // Plain integers, so that only the queues in use are ever touched.
    std::int64_t next;
    std::int64_t end;
  };
  static constexpr int kMaxQueues = 64;

  Job(const Parallel& owner, int threads, std::int64_t count, const void* task_state,
      TaskFunction task_function)
      : parallel(owner),
        state(task_state),
        function(task_function),
        queue_count(std::min(threads, kMaxQueues)) {
    for (int i = 0; i < queue_count; ++i) {
      queue(i) = {count * i / queue_count, count * (i + 1) / queue_count};
    }
  }

  Queue& queue(int i) { return queues[static_cast<std::size_t>(i % queue_count)]; }

  static std::int64_t take(Queue& from) {
    return __atomic_fetch_add(&from.next, 1, __ATOMIC_RELAXED);
  }

  void drain(int thread, std::byte* scratch) {
    for (int i = 0; i < queue_count; ++i) {
      Queue& from = queue(thread + i);
      for (std::int64_t task = take(from); task < from.end; task = take(from)) {
        function(state, task, thread, scratch);
      }
    }
  }

  [[gnu::noinline]] void drain_with_stack_scratch(int thread) {
    alignas(64) std::array<std::byte, kStackScratchBytes> scratch;
    drain(thread, scratch.data());
  }

  void work(int thread) noexcept {
    try {
      if (parallel.scratch_bytes_ == 0) {
        drain(thread, nullptr);
      } else if (parallel.scratch_ == nullptr) {
        drain_with_stack_scratch(thread);
      } else {
        drain(thread,
              parallel.scratch_ + static_cast<std::size_t>(thread) * parallel.scratch_bytes_);
      }
    } catch (...) {
      if (!failed.exchange(true)) error = std::current_exception();
    }
  }

  const Parallel& parallel;
  const void* state;
  TaskFunction function;
  int queue_count;
  std::atomic<bool> failed = false;
  std::exception_ptr error;
  std::array<Queue, kMaxQueues> queues;
};

void Parallel::run(std::int64_t count, const void* state, TaskFunction function) const {
  if (count <= 0) return;
  const auto threads = static_cast<int>(std::min<std::int64_t>(count, threads_));
  Job job(*this, threads, count, state, function);
  if (threads == 1) {
    job.work(0);
  } else {
    pool_->run(
        threads,
        [](void* shared, int thread) {
          const DefaultFloatMode mode;
          static_cast<Job*>(shared)->work(thread);
        },
        &job);
  }
  if (job.error) std::rethrow_exception(job.error);
}

}  // namespace atb::core
