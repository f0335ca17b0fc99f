#include "ops/infer/expression_operator.h"

namespace atb {
BOOST_DESCRIBE_ENUM(ElementwiseOp, kAdd, kSub, kMul, kDiv, kMod, kPow, kMin, kMax, kEqual,
                    kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual, kAnd, kOr, kXor, kNot,
                    kWhere, kClip, kNeg, kAbs, kSign, kSquare, kFloor, kCeil, kRound, kReciprocal,
                    kSqrt, kRsqrt, kExp, kLog, kSin, kCos, kTanh, kErf, kIsNan, kIsInf)
BOOST_DESCRIBE_STRUCT(ElementwiseParam, (), (op))
}  // namespace atb

namespace atb::ops {
namespace {

/// The two enumerations list these ops in the same order.
constexpr expr::Op to_op(ElementwiseOp op) {
  return static_cast<expr::Op>(static_cast<int>(expr::Op::kAdd) + static_cast<int>(op));
}
static_assert(to_op(ElementwiseOp::kIsInf) == expr::Op::kIsInf);

class Elementwise final : public ExpressionOperator<ElementwiseParam> {
 public:
  Elementwise(const OperationInfo& info, const Param& param)
      : ExpressionOperator(info, param, expr::Expr::of(to_op(param.op))) {}

  runtime::Arity arity() const override {
    const std::size_t most = expr::arity(to_op(param().op));
    return {.least = param().op == ElementwiseOp::kClip ? 1 : most, .most = most};
  }
};

}  // namespace

void register_elementwise(Registry& registry) {
  std::vector<DataType> types = number_types();
  types.push_back(DataType::kBool);
  add_builtin<Elementwise>(registry,
                           {.summary = "Arithmetic, a comparison, logic or a maths function on "
                                       "each element, with broadcasting.",
                            .inputs = {{.name = "a", .data_types = types},
                                       {.name = "b", .data_types = types, .optional = true},
                                       {.name = "c", .data_types = types, .optional = true}},
                            .outputs = {{.name = "y"}}});
}

}  // namespace atb::ops
