// From an operator and a pack to a plan. Errors leave out the operator's name.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/context_state.h"
#include "runtime/executor.h"
#include "runtime/operator.h"
#include "runtime/plan_data.h"

namespace atb::runtime {

/// What infer_outputs takes for these tensors.
std::vector<Value> input_values(const Operator& op, const std::vector<Tensor>& inputs);

/// Checks all that is written: the updated inputs, and the outputs if the pack lists any.
void check_written(const Operator& op, const TensorPack& pack, std::span<const TensorDesc> descs);

/// A plan before its memory is placed. The context must outlive it.
class Draft {
 public:
  /// Stands in for Operator::lower.
  using Lowering = std::function<void(Builder& builder, Values inputs, std::span<Value> outputs)>;

  Draft(const std::shared_ptr<const Operator>& op, const TensorPack& pack,
        const core::ContextState& context, const Lowering& lowering = {});

  Builder& builder() { return builder_; }
  std::shared_ptr<PlanData> finish();

 private:
  std::shared_ptr<PlanData> plan_;
  Builder builder_;
};

/// For the cpu and the Linear executor.
std::shared_ptr<const PlanData> make_plan(const std::shared_ptr<const Operator>& op,
                                          const TensorPack& pack, core::Isa isa, int threads);

/// For the steps that an operator lowers to.
Sequencing sequencing_of(const Operator& op, double start = 0);

/// Contiguous outputs for a plan, on the context's device, or the inputs that they update.
std::vector<Tensor> new_outputs(const PlanData& plan, const std::vector<Tensor>& inputs,
                                const Context& context);

/// The text of Plan::explain.
std::string explain(const PlanData& plan);

}  // namespace atb::runtime
