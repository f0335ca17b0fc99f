// A task's rank is its weight, plus the most that a transfer to a successor and that one's rank add
// up to. Tasks are placed from the highest rank down.
#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/scheduler/problem.h"

namespace atb::graph::scheduler {

/// The weight is the mean of the task's times multiplied by their standard deviation, as in HSIP
/// (Wang et al., Scientific Programming, 2016), so a task whose placement matters chooses early.
/// The deviation is taken in units of the mean task, or else the unit of time would decide how much
/// transfers count.
std::vector<double> ranks_by_spread(const Problem& problem);

/// The weight is the mean alone, as in HEFT.
std::vector<double> ranks_by_mean(const Problem& problem);

/// The tasks by falling rank. Equal ranks keep the problem's order, so it can always run.
std::vector<std::size_t> order_by(std::span<const double> ranks);

}  // namespace atb::graph::scheduler
