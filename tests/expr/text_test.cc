#include "expr/text.h"

#include <gtest/gtest.h>

#include "tests/support/checks.h"

namespace atb::expr {
namespace {

using enum DataType;
using test::throws_error;

Expr read(const std::string& text) {
  const std::vector<std::string> inputs{"a", "b"};
  return parse(text, inputs, {{"cap", 30.0}, {"count", 2}, {"on", true}, {"side", "left"}});
}

std::string again(const std::string& body) { return to_string(read("v1: " + body)); }

TEST(ExpressionText, HasTheUsualPrecedence) {
  EXPECT_EQ(again("a - b - a * -b / a"), "sub(sub(x0, x1), div(mul(x0, neg(x1)), x0))");
  EXPECT_EQ(again("(a + b) * x0 <= x1"), "less_equal(mul(add(x0, x1), x0), x1)");
  EXPECT_EQ(again("a == b"), "equal(x0, x1)");
  EXPECT_EQ(again("where(a>b,a,.5e1)"), "where(greater(x0, x1), x0, 5)");
}

TEST(ExpressionText, NamesValuesAndParams) {
  EXPECT_EQ(again("t = a / cap; t = t * t; t + count * on;"),
            "t0 = div(x0, 30); add(mul(t0, t0), 2)");
  EXPECT_EQ(again("t = a + b; unused = exp(t); t"), "t0 = add(x0, x1); narrow(t0)");
  EXPECT_EQ(again("a * sqrt(1 / 16) + -inf"), "add(mul(x0, 0.25), -inf)");
}

TEST(ExpressionText, ANameMeansOneThing) {
  const std::vector<std::string> inputs{"x"};
  EXPECT_EQ(to_string(parse("v1: x - x0", inputs, {{"x0", 3}})), "sub(x0, 3)");
  EXPECT_TRUE(throws_error([&] { parse("v1: -x", inputs, {{"x", 3}}); }, {"an input and a param"}));
}

TEST(ExpressionText, RoundsNoInteger) {
  const std::vector<std::string> inputs{"x"};
  const Params params{{"id", (std::int64_t{1} << 53) + 1}};
  EXPECT_TRUE(throws_error([&] { parse("v1: x == id", inputs, params); }, {"'id'", "a double"}));
  EXPECT_TRUE(throws_error([] { read("v1: a == 9007199254740993"); }, {"a double can hold"}));
}

TEST(ExpressionText, ReadsTextAsEditorsSaveIt) {
  EXPECT_EQ(read("\xEF\xBB\xBFv1:\r\n\r\n\tt = a;\r\n t + b\r\n"), read("v1: a + b"));
}

TEST(ExpressionText, ANumberTakesTheTypeOfItsNeighbour) {
  const auto type = [](const std::string& body, DataType input) {
    return result_type(read("v1: " + body), std::array{input, input});
  };
  EXPECT_EQ(type("2 * a", kBf16), kBf16);
  EXPECT_EQ(type("a * exp(cap) / max(square(cap), 1e-6)", kF16), kF16);
  EXPECT_EQ(type("where(not(on), a, b)", kF16), kF16);
  EXPECT_EQ(type("clip(a, -128, 127)", kI8), kI8);
  EXPECT_EQ(type("where(a > 0, 1, 0)", kF16), kF32);
  EXPECT_EQ(type("where(on, i32(1), 0)", kF16), kI32);
  EXPECT_TRUE(throws_error([&] { type("a * 0.5", kI32); }, {"0.5 is used as i32"}));
  EXPECT_TRUE(throws_error([&] { type("a + 256", kU8); }, {"256 is used as u8"}));
}

TEST(ExpressionText, ErrorsSayWhereAndWhatWouldWork) {
  const auto fails = [](const std::string& text, const test::Parts& parts) {
    return throws_error([&] { read(text); }, parts);
  };
  EXPECT_TRUE(fails("a + b", {"character 1", "'v1:'"}));
  EXPECT_TRUE(fails("v2: a", {"version is v2", "reads v1"}));
  EXPECT_TRUE(fails("v1: a + side", {"character 9", "'side' is unknown", "cap"}));
  EXPECT_TRUE(fails("v1: Tanh(a)", {"no function 'Tanh'", "tanh"}));
  EXPECT_TRUE(fails("v1: max(a)", {"character 10", "max takes 2"}));
  EXPECT_TRUE(fails("v1: a +", {"found the end"}));
  EXPECT_TRUE(fails("v1: a b", {"character 7", "an operator or the end"}));
  EXPECT_TRUE(fails("v1: t = a", {"';'"}));
  EXPECT_TRUE(fails("v1: 1e999", {"a double can hold"}));
}

TEST(ExpressionText, RefusesWhatIsTooDeepOrTooLong) {
  const auto refused = [](const std::string& body, const std::string& cause) {
    return throws_error([&] { read("v1: " + body); }, {cause}, ErrorCode::kLimitExceeded);
  };
  EXPECT_TRUE(refused(std::string(100000, '('), "deeper than 64"));
  EXPECT_TRUE(refused(std::string(100000, '-'), "deeper than 64"));
  std::string sum = "a";
  for (int i = 0; i < 126; ++i) sum += "+b";
  EXPECT_EQ(read("v1: " + sum).nodes().size(), kMaxNodes);
  EXPECT_TRUE(refused(sum + "+b", "more than 128"));
}

}  // namespace
}  // namespace atb::expr
