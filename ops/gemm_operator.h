// The operator behind the public Gemm, so that it shares its checks and plans with all the others.
#pragma once

#include <array>
#include <cstdint>

#include "atb/gemm.h"
#include "ops/gemm_step.h"
#include "runtime/operator.h"

namespace atb::ops {

class GemmOperator final : public runtime::Operator {
 public:
  /// In the order of GemmTensors. d is an updated input, so that it keeps its strides.
  enum Input : std::uint8_t { kA, kB, kD, kBias, kAZero, kBZero, kScale, kDZero, kInputCount };

  explicit GemmOperator(GemmParam param) : param_(std::move(param)) {}

  const OperationInfo& info() const override;
  std::vector<TensorDesc> infer(runtime::Values inputs) const override;
  void lower(runtime::Builder& builder, runtime::Values inputs,
             std::span<runtime::Value> outputs) const override;

  /// For inputs that `infer` accepted.
  Product product(runtime::Values inputs) const;

 private:
  void check_shapes(runtime::Values inputs) const;
  void check_types(runtime::Values inputs) const;

  GemmParam param_;
};

}  // namespace atb::ops
