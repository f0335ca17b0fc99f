// From a graph's stages to the numbers that `solve` takes.
#pragma once

#include <string>
#include <vector>

#include "graph/scheduler/problem.h"
#include "graph/scheduler/staged_call.h"
#include "graph/scheduler/step_times.h"

namespace atb::graph::scheduler {

struct Tasks {
  /// Without regard to pins.
  Problem problem;
  /// For each stage, or kNone if it takes no step.
  std::vector<std::size_t> task_of;
  /// [task][back end]: its time there, with any steps that the back end cannot run left to the cpu.
  std::vector<std::vector<double>> times_if_pinned;
  std::size_t estimated = 0;
};

/// `on_host` has every stage on the cpu.
Tasks make_tasks(const StagedCall& call, const Lowered& on_host, const StepTimes& times);

}  // namespace atb::graph::scheduler
