#pragma once

#include "atb/inspect.h"
#include "runtime/step.h"

namespace atb::runtime {

/// Fills in the bytes and operations, from the step's kernel family and shapes.
void count_work(const Step& step, PlanStep& to);

}  // namespace atb::runtime
