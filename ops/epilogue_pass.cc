#include "ops/epilogue_pass.h"

#include <vector>

#include "runtime/expression_step.h"

namespace atb::ops {

using runtime::Value;

void add_epilogue_pass(runtime::Builder& builder, const Value& result, DataType type,
                       const runtime::Epilogue& epilogue, const Value& output, const Value& bias) {
  expr::Expr expr;
  std::vector<Value> operands;
  const auto operand = [&](const Value& value) {
    operands.push_back(value);
    return expr.input(operands.size() - 1);
  };
  std::vector<expr::Id> ids{operand(result)};
  for (const Value& value : epilogue.operands) ids.push_back(operand(value));
  if (bias.present()) {
    ids[0] = expr.apply(expr::Op::kAdd, {ids[0], expr.cast(operand(bias), DataType::kF32)});
  }
  ids[0] = expr.cast(ids[0], type);
  if (epilogue.expr != nullptr) expr.splice(*epilogue.expr, ids);
  runtime::add_expression(builder, expr, operands, output);
}

}  // namespace atb::ops
