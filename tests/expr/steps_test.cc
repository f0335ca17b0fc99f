// Expressions and copies as steps of a plan: many axes, and work cut up for threads.
#include <gtest/gtest.h>

#include "atb/atb.h"
#include "tests/expr/interpreter.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

/// One long row, many tiny rows, and planes that the threads' runs cut through.
const Dims kShapes[] = {{40003}, {13001, 3}, {5, 37, 211}, {3, 700, 2, 5, 2}};

TEST(ExpressionStep, CoversEveryElementOfABroadcastOnAnyThreadCount) {
  const auto sub = make_operation(ElementwiseParam{.op = ElementwiseOp::kSub});
  for (const Dims& shape : kShapes) {
    Dims repeated = shape;
    for (std::size_t axis = 0; axis < shape.size(); axis += 2) repeated[axis] = 1;
    const Tensor a = restrided(random_tensor(DataType::kF32, shape, 1), Striding::kPaddedRows);
    const Tensor b = random_tensor(DataType::kF32, repeated, 2);
    const Tensor expected = interpret(expr::Expr::of(expr::Op::kSub), {a, broadcast_to(b, shape)},
                                      shape, core::Isa::kPortable);
    for (const int threads : {1, 3}) {
      Context context({.threads = threads});
      EXPECT_TRUE(same_bits(sub->run({a, b}, context)[0], expected)) << to_string(shape);
    }
  }
}

TEST(CopyStep, CoversEveryElementOfAnyLayoutOnAnyThreadCount) {
  for (const Dims& shape : kShapes) {
    const auto copy = make_operation(ExpandParam{.shape = {shape.begin(), shape.end()}});
    const Tensor values = random_bits(DataType::kU32, shape, 1);
    for (const Striding striding : kStridings) {
      const Tensor x = restrided(values, striding);
      for (const int threads : {1, 3}) {
        Context context({.threads = threads});
        EXPECT_TRUE(same_bits(copy->run({x}, context)[0], values))
            << to_string(shape) << " " << to_string(striding);
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
