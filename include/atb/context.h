#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "atb/export.h"
#include "atb/tensor.h"

namespace atb {

namespace core {
struct ContextState;
}

/// Implement this to have atb compute on the host program's threads and start none of its own.
class ATB_API ThreadPool {
 public:
  virtual ~ThreadPool() = default;

  /// How many calls can run at once, counting the calling thread if it takes part.
  virtual int size() const = 0;

  /// Calls work(state, i) once for each i in [0, count), and returns when all have returned.
  /// The calls never wait for each other or throw, so any order and any threads will do.
  /// Each needs up to 128 KiB of stack.
  virtual void run(int count, void (*work)(void* state, int i), void* state) = 0;
};

struct ContextOptions {
  /// Counting the caller; at most 1024. 0 means what affinity and the cgroup quota allow, or all
  /// of `thread_pool`.
  int threads = 0;
  std::string device = "cpu";
  /// The newest instruction set that kernels may use: one of supported_isas(). Empty means the
  /// environment variable ATB_ISA, or else the best.
  std::string isa{};
  std::shared_ptr<ThreadPool> thread_pool{};
};

/// The device and the threads that operations run on. Copies share them, and any number of threads
/// may use one at once: a call that finds the workers busy computes on its own thread.
class ATB_API Context {
 public:
  Context();
  explicit Context(const ContextOptions& options);
  // No moves, which would leave an unusable context behind.
  Context(const Context&) = default;
  Context& operator=(const Context&) = default;
  ~Context() = default;

  int threads() const noexcept;
  Device device() const noexcept;
  /// The instruction set whose kernels are used.
  std::string_view isa() const noexcept;

  /// Uninitialised memory on the device, aligned for use as a workspace.
  Buffer allocate(std::size_t bytes) const;

  /// Waits for the work that `execute` has queued. On the CPU `execute` leaves none.
  void synchronize() const;

  /// For atb's own use.
  const core::ContextState& state() const noexcept { return *state_; }

 private:
  std::shared_ptr<const core::ContextState> state_;
};

/// The instruction sets that this build can run on this CPU, best first, from "avx512_bf16",
/// "avx512_vnni", "avx512", "avx_vnni", "avx2", "neon_bf16", "neon_dot", "neon" and "portable".
ATB_API std::vector<std::string> supported_isas();

}  // namespace atb
