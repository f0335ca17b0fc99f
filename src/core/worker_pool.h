#pragma once

#include <memory>

#include "atb/context.h"

namespace atb::core {

/// atb's own pool: the caller and `threads` − 1 workers, which sleep when there is no work.
/// In the child of a fork, it starts new workers on first use.
std::shared_ptr<ThreadPool> make_worker_pool(int threads);

}  // namespace atb::core
