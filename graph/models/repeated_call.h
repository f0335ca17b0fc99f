#pragma once

#include <memory>
#include <vector>

#include "atb/operation.h"

namespace atb::models {

/// An operation with one output that is run again and again on contiguous tensors. It keeps the
/// last plan and the workspace, so a run with the same shapes as the one before allocates nothing.
/// If the context is a device's, it carries tensors of the cpu there and back.
class RepeatedCall {
 public:
  explicit RepeatedCall(const Context& context) : context_(context) {}

  /// Another operation starts with no inputs, and with the same workspace.
  void set_operation(const std::shared_ptr<const Operation>& operation);
  /// Its elements must stay as they are until `run` returns.
  void set_input(std::size_t i, const Tensor& tensor);
  void run(const Tensor& output);

 private:
  /// Leaves in `slot` the tensor, or a place for it on the device. True for the latter.
  bool stand_in(const Tensor& tensor, Tensor& slot) const;

  Context context_;
  std::shared_ptr<const Operation> operation_;
  std::vector<Tensor> given_;
  TensorPack pack_;
  Plan plan_;
  bool planned_ = false;
  Buffer workspace_;
};

}  // namespace atb::models
