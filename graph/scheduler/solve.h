#pragma once

#include "graph/scheduler/problem.h"

namespace atb::graph::scheduler {

/// A short schedule, in about linear time. It is no longer than any that keeps to one back end,
/// and uses the host alone unless something else is shorter. Throws for a malformed problem.
Schedule solve(const Problem& problem);

/// With every task on this back end, or if it cannot run there, on its fastest.
Schedule keep_to(const Problem& problem, std::size_t back_end);

}  // namespace atb::graph::scheduler
