// Random problems, and plain ways to schedule them that share no code with the scheduler.
#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/scheduler/problem.h"

namespace atb::test {

using graph::scheduler::Problem;

/// Back ends differ in speed, transfers cost from a tenth of a task to a few, and some tasks
/// cannot run everywhere.
Problem random_problem(std::uint64_t seed, std::size_t tasks, std::size_t back_ends);

/// The shortest length there is, by trying every order and placement that might beat `bound`.
double optimal_length(const Problem& problem, double bound);

/// Topcuoglu, Hariri and Wu's HEFT, with insertion.
double heft_length(const Problem& problem);

}  // namespace atb::test
