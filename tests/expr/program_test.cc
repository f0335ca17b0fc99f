#include "expr/program.h"

#include <gtest/gtest.h>

#include <random>

#include "core/shapes.h"
#include "expr/text.h"
#include "tests/expr/interpreter.h"
#include "tests/kernels/isas.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using enum DataType;
using expr::Expr;
using expr::Id;
using expr::Op;

constexpr std::array kTypes{kF32, kF16, kBf16, kBool, kU8, kI8, kU16, kI16, kU32, kI32, kI64, kF64};

/// For matrices of one shape.
void run_into(const Tensor& out, const Expr& expr, const std::vector<Tensor>& inputs, core::Isa isa,
              std::uint32_t continued = 0) {
  std::vector<expr::Operand> operands(inputs.size());
  std::vector<kernels::ConstTile> tiles(inputs.size());
  const auto row_bytes = [](const Tensor& x) {
    return x.strides()[0] * core::element_bytes(x.dtype());
  };
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i].defined()) continue;
    operands[i] = {inputs[i].dtype(), inputs[i].strides()[1]};
    tiles[i] = {static_cast<const std::byte*>(inputs[i].data()), row_bytes(inputs[i])};
  }
  expr::Program(expr, operands, isa)
      .run(tiles.data(), {static_cast<std::byte*>(out.data()), row_bytes(out)}, out.shape()[0],
           out.shape()[1], continued);
}

void expect_as_interpreted(const Expr& expr, const std::vector<Tensor>& inputs, const Dims& shape,
                           Striding striding = Striding::kPaddedRows) {
  for (const core::Isa isa : host_isas()) {
    const Tensor expected = interpret(expr, inputs, shape, isa);
    const Tensor out = poisoned({expected.dtype(), shape}, striding);
    run_into(out, expr, inputs, isa);
    EXPECT_TRUE(same_bits(out, expected)) << to_string(expr) << " on " << to_string(isa);
    EXPECT_TRUE(gaps_untouched(out));
  }
}

/// Grows a well-typed expression, and the inputs that it reads.
class RandomExpression {
 public:
  explicit RandomExpression(std::uint64_t seed) : random_(seed) {
    const std::array<Dims, 7> shapes{
        {{1, 1}, {1, 67}, {6, 32}, {41, 3}, {2, 531}, {1, 1100}, {19, 45}}};
    shape = shapes[below(shapes.size())];
    Id last = new_input(kTypes[below(kTypes.size())]);
    for (std::size_t steps = below(14); steps > 0; --steps) last = grow(last);
  }

  Expr expr;
  std::vector<Tensor> inputs;
  Dims shape;

 private:
  std::size_t below(std::size_t count) { return random_() % count; }

  Id record(Id id) {
    std::vector<DataType> input_types;
    input_types.reserve(inputs.size());
    for (const Tensor& input : inputs) input_types.push_back(input.dtype());
    types_.push_back(expr::result_type(expr, input_types));
    return id;
  }

  Id new_input(DataType type) {
    const Dims stored{below(4) == 0 ? 1 : shape[0], below(4) == 0 ? 1 : shape[1]};
    const Tensor values = below(3) == 0 ? random_bits(type, stored, random_())
                                        : random_tensor(type, stored, random_(), -4, 4);
    const Striding striding =
        below(2) == 0 ? Striding::kContiguous : kStridings[below(kStridings.size())];
    inputs.push_back(broadcast_to(restrided(values, striding), shape));
    return record(expr.input(inputs.size() - 1));
  }

  /// An earlier value, a number, a new input or a cast.
  Id operand(DataType type) {
    const auto earlier = static_cast<Id>(below(types_.size()));
    if (types_[earlier] == type) return earlier;
    if (below(3) == 0) {
      const double scale = is_real(type) ? -0.3 : 1;
      return record(expr.constant(scale * static_cast<double>(below(type == kBool ? 2 : 4)), type));
    }
    if (inputs.size() < expr::kMaxInputs && below(2) == 0) return new_input(type);
    return record(expr.cast(earlier, type));
  }

  Id grow(Id last) {
    const DataType type = types_[last];
    if (type == kF64 || below(6) == 0) return record(expr.cast(last, kTypes[below(kTypes.size())]));
    if (below(8) == 0) return record(expr.apply(Op::kNarrow, {last}));
    for (;;) {
      constexpr auto kFirst = static_cast<std::size_t>(Op::kAdd);
      const auto op =
          static_cast<Op>(kFirst + below(static_cast<std::size_t>(Op::kSigmoid) + 1 - kFirst));
      const DataType first = op == Op::kWhere ? kBool : type;
      try {
        expr::result_type(Expr::of(op), std::array{first, type, type});
      } catch (const Error&) {
        continue;
      }
      if (arity(op) == 1) return record(expr.apply(op, {last}));
      if (arity(op) == 2) return record(expr.apply(op, {operand(type), last}));
      return record(expr.apply(op, {operand(first), last, operand(type)}));
    }
  }

  std::mt19937_64 random_;
  std::vector<DataType> types_;
};

TEST(Program, RandomExpressionsMatchAPlainInterpreter) {
  for (std::uint64_t seed = 0; seed < 500 && !HasFailure(); ++seed) {
    SCOPED_TRACE(seed);
    const RandomExpression made(seed);
    expect_as_interpreted(made.expr, made.inputs, made.shape,
                          seed % 2 == 0 ? Striding::kPaddedRows : Striding::kContiguous);
  }
}

TEST(Program, RandomExpressionsReadBackFromTheirText) {
  for (std::uint64_t seed = 0; seed < 100; ++seed) {
    const RandomExpression made(seed);
    const std::vector<std::string> names(made.inputs.size());
    const Expr read = expr::parse("v1: " + to_string(made.expr), names);
    const core::Isa isa = host_isas()[0];
    EXPECT_TRUE(same_bits(interpret(read, made.inputs, made.shape, isa),
                          interpret(made.expr, made.inputs, made.shape, isa)))
        << to_string(made.expr);
  }
}

TEST(Program, IntegerArithmeticIsDefinedAtTheEndsOfEveryType) {
  for (const DataType type : {kU8, kI8, kU16, kI16, kU32, kI32, kI64}) {
    const auto top = static_cast<std::int64_t>((std::uint64_t{1} << (8 * size_of(type) - 1)) - 1);
    const Integers ends{~top, ~top + 1, -7, -2, -1, 0, 1, 2, 3, top};
    const Tensor a = broadcast_to(from_integers(type, {10, 1}, ends), {10, 10});
    const Tensor b = from_integers(type, {10, 10}, ends);
    for (const Op op : {Op::kAdd, Op::kSub, Op::kMul, Op::kDiv, Op::kFloorDiv, Op::kMod, Op::kPow,
                        Op::kLess, Op::kNeg, Op::kAbs, Op::kSign, Op::kSquare}) {
      expect_as_interpreted(Expr::of(op), {a, b}, {10, 10});
    }
  }
}

TEST(Program, ClipSkipsAbsentBounds) {
  for (const DataType type : {kF32, kF16, kI32}) {
    const Tensor x = random_tensor(type, {3, 67}, 1, -9, 9);
    const Tensor bound = broadcast_to(from_doubles(type, {1, 1}, {2}), x.shape());
    expect_as_interpreted(Expr::of(Op::kClip), {x, {}, {}}, x.shape());
    expect_as_interpreted(Expr::of(Op::kClip), {x, bound, {}}, x.shape());
    expect_as_interpreted(Expr::of(Op::kClip), {x, {}, bound}, x.shape());
  }
}

TEST(Program, CarriesF16InF32UnlessNarrowed) {
  for (const bool narrow : {false, true}) {
    Expr expr;
    const Id x = expr.input(0);
    const Id square = expr.apply(Op::kSquare, {x});
    expr.apply(Op::kDiv, {narrow ? expr.apply(Op::kNarrow, {square}) : square, x});
    const Tensor out = Tensor::empty(kF16, {1, 1});
    run_into(out, expr, {from_doubles(kF16, {1, 1}, {3000})}, host_isas().front());
    EXPECT_EQ(to_doubles(out), Doubles{narrow ? INFINITY : 3000});
  }
}

TEST(Program, MayWriteOverAnInput) {
  Expr chain;
  const Id x = chain.input(0);
  chain.apply(Op::kAdd, {chain.apply(Op::kGelu, {chain.apply(Op::kMul, {x, chain.input(1)})}), x});
  for (const core::Isa isa : host_isas()) {
    for (const Expr& expr : {chain, Expr::of(Op::kGelu), Expr::of(Op::kSub)}) {
      for (const DataType type : {kF32, kBf16}) {
        const std::vector inputs{random_tensor(type, {3, 701}, 1),
                                 random_tensor(type, {3, 701}, 2)};
        const Tensor expected = interpret(expr, inputs, {3, 701}, isa);
        run_into(inputs[0], expr, inputs, isa);
        EXPECT_TRUE(same_bits(inputs[0], expected)) << to_string(expr);
      }
    }
  }
}

TEST(Program, StreamsOperandsLargerThanTheCaches) {
  Expr expr;
  expr.apply(Op::kMul, {expr.apply(Op::kAdd, {expr.input(0), expr.input(1)}), expr.input(2)});
  for (const Dims& shape : {Dims{1, 70001}, Dims{701, 101}}) {
    const Tensor row = broadcast_to(random_tensor(kF32, {1, shape[1]}, 2), shape);
    const Tensor scalar = broadcast_to(from_doubles(kF32, {1, 1}, {3}), shape);
    expect_as_interpreted(expr, {restrided(random_tensor(kF32, shape, 1)), row, scalar}, shape,
                          Striding::kContiguous);
  }
}

TEST(Program, GivesTheSameWhenItFetchesAhead) {
  const Dims shape{3, 700};
  const std::vector inputs{random_tensor(kF32, shape, 1),
                           broadcast_to(random_tensor(kF32, {3, 1}, 2), shape)};
  Expr cast;
  cast.cast(cast.input(0), kF16);
  Expr scaled;
  scaled.apply(Op::kMul, {scaled.input(1), scaled.input(0)});
  for (const Expr& expr : {cast, scaled}) {
    for (const core::Isa isa : host_isas()) {
      const Tensor expected = interpret(expr, inputs, shape, isa);
      const Tensor out = poisoned({expected.dtype(), shape}, Striding::kContiguous);
      run_into(out, expr, inputs, isa, 1 | expr::Program::kOutputContinued);
      EXPECT_TRUE(same_bits(out, expected)) << to_string(expr) << " on " << to_string(isa);
    }
  }
}

TEST(Program, RunsTheLargestExpressionWithEveryValueAliveAtOnce) {
  const Dims shape{3, 150};
  std::vector<Tensor> inputs;
  Expr expr;
  std::vector<Id> values;
  for (std::size_t i = 0; i < expr::kMaxInputs; ++i) {
    inputs.push_back(broadcast_to(random_bits(kI64, {3, i % 2 == 0 ? 1 : 150}, i), shape));
    values.push_back(expr.input(i));
  }
  while (2 * values.size() < expr::kMaxNodes) {
    values.push_back(expr.apply(Op::kSub, {values.back(), values[values.size() / 2]}));
  }
  Id sum = expr.apply(Op::kNeg, {values.back()});
  for (std::size_t i = values.size() - 1; i-- > 0;) sum = expr.apply(Op::kAdd, {sum, values[i]});
  ASSERT_EQ(expr.nodes().size(), expr::kMaxNodes);
  expect_as_interpreted(expr, inputs, shape);

  expr.apply(Op::kNeg, {sum});
  EXPECT_TRUE(throws_error([&] { run_into(inputs[1], expr, inputs, core::Isa::kPortable); },
                           {"129 nodes", "128"}, ErrorCode::kLimitExceeded));
}

TEST(Program, SaysWhatIsNotVectorised) {
  const auto reason = [](const Expr& expr, DataType type) {
    return expr::Program(expr, std::array<expr::Operand, 2>{{{type}, {type}}}, core::Isa::kPortable)
        .slow_reason();
  };
  Expr cast;
  cast.cast(cast.input(0), kF32);
  EXPECT_EQ(reason(Expr::of(Op::kLess), kF16), "");
  EXPECT_EQ(reason(cast, kBf16), "");
  EXPECT_TRUE(contains(reason(cast, kF64), {"f64"}));
  EXPECT_TRUE(contains(reason(Expr::of(Op::kPow), kF32), {"pow"}));
  EXPECT_TRUE(contains(reason(Expr::of(Op::kAdd), kI32), {"integers"}));
}

}  // namespace
}  // namespace atb::test
