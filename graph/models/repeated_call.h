#pragma once

#include <memory>
#include <utility>

#include "atb/operation.h"

namespace atb::models {

/// An operation that is run again and again on contiguous tensors. It keeps the last plan and the
/// workspace, so a run with the same shapes as the one before allocates nothing.
class RepeatedCall {
 public:
  RepeatedCall(std::shared_ptr<const Operation> operation, std::size_t inputs,
               const Context& context)
      : operation_(std::move(operation)),
        context_(context),
        pack_{.inputs = std::vector<Tensor>(inputs), .outputs = {Tensor()}} {}

  void set_input(std::size_t i, Tensor tensor) {
    planned_ = planned_ && tensor.shape() == pack_.inputs[i].shape();
    pack_.inputs[i] = std::move(tensor);
  }

  void run(Tensor output) {
    pack_.outputs.front() = std::move(output);
    if (!planned_) {
      plan_ = operation_->setup(pack_, context_);
      if (workspace_.size() < plan_.workspace_bytes()) {
        workspace_ = {};  // So that the two are never held at once.
        workspace_ = context_.allocate(plan_.workspace_bytes());
      }
      planned_ = true;
    }
    operation_->execute(plan_, pack_, workspace_, context_);
  }

 private:
  std::shared_ptr<const Operation> operation_;
  Context context_;
  TensorPack pack_;
  Plan plan_;
  bool planned_ = false;
  Buffer workspace_;
};

}  // namespace atb::models
