#pragma once

#include <cstddef>

#include "runtime/planning.h"

namespace atb::runtime {

/// Is told of each step of a run.
class StepObserver {
 public:
  virtual ~StepObserver() = default;
  virtual void before_step() = 0;
  virtual void after_step(std::size_t index, const Call& call) = 0;
};

void run_plan(const PlanData& plan, const PackView& pack, const Buffer& workspace,
              const core::ContextState& context, StepObserver& observer);

}  // namespace atb::runtime
