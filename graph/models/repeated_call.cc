#include "graph/models/repeated_call.h"

namespace atb::models {

void RepeatedCall::set_operation(const std::shared_ptr<const Operation>& operation) {
  if (operation == operation_) return;
  operation_ = operation;
  given_.assign(operation->info().inputs.size(), {});
  pack_ = {.inputs = given_, .outputs = {Tensor()}};
  planned_ = false;
}

void RepeatedCall::set_input(std::size_t i, const Tensor& tensor) {
  planned_ = planned_ && tensor.shape() == given_[i].shape();
  given_[i] = tensor;
}

bool RepeatedCall::stand_in(const Tensor& tensor, Tensor& slot) const {
  if (tensor.device() == context_.device() || !tensor.defined()) {
    slot = tensor;
    return false;
  }
  if (slot.dtype() != tensor.dtype() || slot.shape() != tensor.shape()) {
    slot = context_.empty(tensor.dtype(), tensor.shape());
  }
  return true;
}

void RepeatedCall::run(const Tensor& output) {
  const bool is_carried = stand_in(output, pack_.outputs.front());
  try {
    for (std::size_t i = 0; i < given_.size(); ++i) {
      if (stand_in(given_[i], pack_.inputs[i])) context_.copy(given_[i], pack_.inputs[i]);
    }
    if (!planned_) {
      plan_ = operation_->setup(pack_, context_);
      if (workspace_.size() < plan_.workspace_bytes()) {
        workspace_ = {};  // So that the two are never held at once.
        workspace_ = context_.allocate(plan_.workspace_bytes());
      }
      planned_ = true;
    }
    operation_->execute(plan_, pack_, workspace_, context_);
    if (is_carried) context_.copy(pack_.outputs.front(), output);
  } catch (...) {
    context_.synchronize();  // No copy may outlast the caller's tensors.
    throw;
  }
  context_.synchronize();
}

}  // namespace atb::models
