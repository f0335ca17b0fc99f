// From an operator and a pack to a plan, and running it. Errors leave out the operator's name.
#pragma once

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/context_state.h"
#include "runtime/operator.h"
#include "runtime/plan_data.h"

namespace atb::runtime {

/// What infer_outputs takes for these tensors.
std::vector<Value> input_values(const Operator& op, const std::vector<Tensor>& inputs);

/// Checks all that is written: the updated inputs, and the outputs if the pack lists any.
void check_written(const Operator& op, const TensorPack& pack, std::span<const TensorDesc> descs);

std::shared_ptr<const PlanData> make_plan(const std::shared_ptr<const Operator>& owner,
                                          const TensorPack& pack, core::Isa isa, int threads);

/// Checks the pack and runs the steps, on no more threads than the plan is for.
void run_plan(const PlanData& plan, const PackView& pack, const Buffer& workspace,
              const core::Parallel& parallel);
/// The same on a context's threads, if it has the plan's instruction set.
void run_plan(const PlanData& plan, const PackView& pack, const Buffer& workspace,
              const core::ContextState& context);

/// The text of Plan::explain.
std::string explain(const PlanData& plan);

}  // namespace atb::runtime
