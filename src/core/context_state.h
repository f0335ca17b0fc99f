#pragma once

#include <memory>

#include "atb/context.h"
#include "core/isa.h"

namespace atb::core {

struct ContextState {
  Device device;
  Isa isa = Isa::kPortable;
  int threads = 1;
  std::shared_ptr<ThreadPool> pool;  ///< Null with one thread.
};

}  // namespace atb::core
