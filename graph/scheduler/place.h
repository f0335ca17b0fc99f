#pragma once

#include <memory>

#include "atb/context.h"
#include "graph/program.h"
#include "runtime/plan_data.h"

namespace atb::graph::scheduler {

/// Operator::placed_plan for a graph. Null if no device is worth a look.
std::shared_ptr<const runtime::PlanData> placed_plan(
    const Program& program, const std::shared_ptr<const runtime::Operator>& op,
    const TensorPack& pack, const Context& context);

}  // namespace atb::graph::scheduler
