#pragma once

#include <memory>

#include "atb/context.h"
#include "core/isa.h"
#include "core/parallel.h"

namespace atb::core {

struct ContextState {
  Device device;
  Isa isa = Isa::kPortable;
  int threads = 1;
  std::shared_ptr<ThreadPool> pool;  ///< Null with one thread.

  Parallel parallel() const { return {pool.get(), threads, nullptr, 0}; }
};

}  // namespace atb::core
