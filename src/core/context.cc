#include "atb/context.h"

#include <algorithm>

#include "core/context_state.h"
#include "core/cpu_count.h"
#include "core/fail.h"
#include "core/memory.h"
#include "core/worker_pool.h"

namespace atb {
namespace {

constexpr int kMaxThreads = 1024;

core::ContextState make_state(const ContextOptions& options) {
  if (options.device != "cpu") {
    core::fail(ErrorCode::kUnsupported, "device is ", core::quote(options.device),
               ", but this build runs on 'cpu' only");
  }
  if (options.threads < 0 || options.threads > kMaxThreads) {
    core::refuse("threads is ", options.threads, ", but must be from 1 to ", kMaxThreads,
                 ", or 0 for the default");
  }
  core::ContextState state{{}, core::choose_isa(options.isa), options.threads, options.thread_pool};
  if (state.pool) {
    const int size = std::clamp(state.pool->size(), 1, kMaxThreads);
    state.threads = state.threads == 0 ? size : std::min(state.threads, size);
  } else {
    if (state.threads == 0) state.threads = std::min(core::default_thread_count(), kMaxThreads);
    if (state.threads > 1) state.pool = core::make_worker_pool(state.threads);
  }
  return state;
}

}  // namespace

Context::Context() : Context(ContextOptions{}) {}

Context::Context(const ContextOptions& options)
    : state_(std::make_shared<core::ContextState>(make_state(options))) {}

int Context::threads() const noexcept { return state_->threads; }

Device Context::device() const noexcept { return state_->device; }

std::string_view Context::isa() const noexcept { return core::to_string(state_->isa); }

Buffer Context::allocate(std::size_t bytes) const { return core::allocate(bytes); }

void Context::synchronize() const {}

}  // namespace atb
