// The base of an operator whose one output is an expression of its inputs.
#pragma once

#include <utility>
#include <vector>

#include "expr/expr.h"
#include "ops/builtin.h"
#include "runtime/expression_step.h"

namespace atb::ops {

template <class P>
class ExpressionOperator : public Builtin<P> {
 public:
  std::vector<TensorDesc> infer(Values inputs) const final {
    return {runtime::infer_expression(expr_, inputs)};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const final {
    runtime::add_expression(builder, expr_, inputs, outputs[0]);
  }

  const expr::Expr* expression() const final { return &expr_; }

 protected:
  ExpressionOperator(const OperationInfo& info, const P& param, expr::Expr expr)
      : Builtin<P>(info, param), expr_(std::move(expr)) {}

 private:
  expr::Expr expr_;
};

}  // namespace atb::ops
