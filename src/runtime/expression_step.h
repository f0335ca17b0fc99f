#pragma once

#include "expr/expr.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::runtime {

/// The type of expr(inputs), and the shape that the inputs broadcast to. Throws if there is none.
TensorDesc infer_expression(const expr::Expr& expr, Values inputs);

/// Adds one pass over memory that sets the contiguous `output` to expr(inputs). Each input is
/// absent or broadcasts to the output's shape, with any strides.
void add_expression(Builder& builder, const expr::Expr& expr, Values inputs, const Value& output);

/// For Step::detail.
std::string detail_of(const expr::Expr& expr);

}  // namespace atb::runtime
