#include "expr/expr.h"

#include <gtest/gtest.h>

#include "expr/text.h"
#include "tests/support/checks.h"

namespace atb::expr {
namespace {

using enum DataType;
using test::throws_error;

DataType type_of(Op op, const std::vector<DataType>& inputs) {
  return result_type(Expr::of(op), inputs);
}

TEST(Expr, PrintsAsCallsAndNamesWhatIsUsedTwice) {
  Expr expr;
  const Id sum = expr.apply(Op::kAdd, {expr.input(0), expr.cast(expr.input(2), kF32)});
  expr.apply(Op::kMul, {sum, expr.apply(Op::kGeluTanh, {sum})});
  EXPECT_EQ(to_string(expr), "t0 = add(x0, f32(x2)); mul(t0, gelu_tanh(t0))");
  EXPECT_EQ(expr.input_count(), 3U);
}

TEST(Expr, SplicesAnotherOntoItsValues) {
  Expr expr;
  const Id x = expr.input(0);
  const Id y = expr.apply(Op::kExp, {x});
  const Id result = expr.splice(Expr::of(Op::kSub), std::array{y, x});
  EXPECT_EQ(result + 1, std::ssize(expr.nodes()));
  EXPECT_EQ(to_string(expr), "sub(exp(x0), x0)");

  Expr identity;
  identity.input(0);
  EXPECT_EQ(expr.splice(identity, std::array{y}), y);
}

TEST(Expr, TakesItsTypeFromItsInputs) {
  EXPECT_EQ(type_of(Op::kAdd, {kBf16, kBf16}), kBf16);
  EXPECT_EQ(type_of(Op::kLess, {kI8, kI8}), kBool);
  EXPECT_EQ(type_of(Op::kWhere, {kBool, kU16, kU16}), kU16);
  EXPECT_EQ(type_of(Op::kClip, {kF16}), kF16);
  EXPECT_EQ(type_of(Op::kClip, {kI32, kNone, kI32}), kI32);
}

TEST(Expr, TypeErrorsNameTheOpWhatItGotAndWhatItTakes) {
  EXPECT_TRUE(throws_error([] { type_of(Op::kAdd, {kF32, kF16}); },
                           {"add got f32, f16", "the same type", "i64"}));
  EXPECT_TRUE(throws_error([] { type_of(Op::kExp, {kI32}); }, {"exp got i32", "f16, bf16 or f32"}));
  EXPECT_TRUE(throws_error([] { type_of(Op::kNeg, {kF64}); }, {"neg got f64"}));
  EXPECT_TRUE(throws_error([] { type_of(Op::kAnd, {kU8, kU8}); }, {"and got u8, u8", "bool"}));
  EXPECT_TRUE(throws_error([] { type_of(Op::kMul, {kF32}); }, {"mul got f32, an absent input"}));
  EXPECT_TRUE(throws_error([] { type_of(Op::kWhere, {kF32, kF32, kF32}); },
                           {"where got f32, f32, f32", "a bool and"}));
  EXPECT_TRUE(
      throws_error([] { type_of(Op::kClip, {kNone, kF32}); }, {"clip got an absent input"}));
}

TEST(Expr, RefusesMalformedNodes) {
  Expr expr;
  const Id x = expr.input(0);
  EXPECT_TRUE(throws_error([&] { expr.apply(Op::kAdd, {x}); }, {"add got 1", "takes 2"}));
  EXPECT_TRUE(throws_error([&] { expr.apply(Op::kNeg, {x + 1}); }, {"neg reads node 1"}));
  EXPECT_TRUE(throws_error([&] { expr.splice(Expr::of(Op::kAdd), {&x, 1}); }, {"2 inputs onto 1"}));
  EXPECT_TRUE(throws_error([] { result_type(Expr(), {}); }, {"absent"}));
}

}  // namespace
}  // namespace atb::expr
