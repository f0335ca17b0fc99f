// Small inputs on which other libraries have gone wrong, with their right results written out.
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>

#include "tests/ops/table.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

/// Long enough for a vector loop and its tail.
constexpr std::int64_t kOdd = 67;

Tensor f32(const Dims& shape, const Doubles& values) { return from_doubles(kF32, shape, values); }

class Pitfalls : public testing::TestWithParam<std::string> {
 protected:
  template <class P>
  Tensor result(const P& param, const Inputs& inputs) const {
    return checked_run(*make_operation(param), inputs, context())[0];
  }

  Context context() const { return Context({.threads = 1, .isa = GetParam()}); }
};

/// `actual` has this shape, and repeats `pattern` to within a relative tolerance.
testing::AssertionResult repeats(const Tensor& actual, const Dims& shape, const Doubles& pattern,
                                 double relative = 0) {
  if (actual.shape() != shape) {
    return testing::AssertionFailure() << "the shape is " << to_string(actual.shape());
  }
  return near(actual, to_doubles(from_doubles(kF64, shape, pattern)), 0, relative);
}

TEST_P(Pitfalls, QueryWithNothingToAttendToGivesZeros) {
  const Tensor zeros = f32({2, 1}, {0});
  for (const Tensor& mask :
       {from_doubles(kBool, {2, 2}, {1, 1, 0, 0}), f32({2, 2}, {0, 0, -kInf, -kInf})}) {
    const Tensor y = result(AttentionParam{}, {zeros, zeros, f32({2, 1}, {2, 6}), {}, {}, mask});
    EXPECT_TRUE(repeats(y, {2, 1}, {4, 0}));
  }
}

TEST_P(Pitfalls, VarianceDoesNotCancel) {
  for (const std::int64_t n : {64, 134}) {
    const Tensor y = result(LayerNormParam{.epsilon = 1e-5F}, {f32({3, n}, {29999, 30001})});
    EXPECT_TRUE(repeats(y, {3, n}, {-0.999995, 0.999995}, 3e-7));
  }
}

TEST_P(Pitfalls, TanhGeluDoesNotOverflow) {
  const Tensor y =
      result(ActivationParam{Activation::kGeluTanh}, {f32({kOdd}, {-60, -14, 14, 60})});
  EXPECT_TRUE(repeats(y, {kOdd}, {0, 0, 14, 60}));
}

TEST_P(Pitfalls, SigmoidStaysInItsRange) {
  Doubles sweep;
  for (int i = -1600; i <= 1600; ++i) sweep.push_back(i / 16.0);
  const ActivationParam sigmoid{Activation::kSigmoid};
  const Doubles y = to_doubles(result(sigmoid, {f32({std::ssize(sweep)}, sweep)}));
  EXPECT_TRUE(std::ranges::all_of(y, [](double each) { return each >= 0 && each <= 1; }));
  EXPECT_TRUE(repeats(result(sigmoid, {f32({kOdd}, {-25})}), {kOdd}, {1.3887944e-11}, 1e-6));
}

TEST_P(Pitfalls, NanIsNotSwallowed) {
  for (const DataType type : kFloats) {
    const Tensor x = from_doubles(type, {kOdd}, {kNan, -3, 8});
    const auto scalar = [&](double value) { return from_doubles(type, {}, {value}); };
    const ElementwiseParam max{ElementwiseOp::kMax};
    EXPECT_TRUE(repeats(result(max, {x, scalar(2)}), {kOdd}, {kNan, 2, 8}));
    EXPECT_TRUE(repeats(result(max, {scalar(2), x}), {kOdd}, {kNan, 2, 8}));
    EXPECT_TRUE(repeats(result(ActivationParam{Activation::kRelu}, {x}), {kOdd}, {kNan, 0, 8}));
    EXPECT_TRUE(repeats(result(ElementwiseParam{ElementwiseOp::kClip}, {x, scalar(0), scalar(6)}),
                        {kOdd}, {kNan, 0, 6}));
  }
}

TEST_P(Pitfalls, SquaresOfF16DoNotOverflow) {
  const Tensor y = result(RmsNormParam{}, {from_doubles(kF16, {kOdd}, {3000, -3000})});
  EXPECT_TRUE(repeats(y, {kOdd}, {1, -1}));
}

TEST_P(Pitfalls, EmptySumStillWritesTheOutput) {
  EXPECT_TRUE(repeats(result(MatmulParam{}, {f32({3, 0}, {}), f32({0, 2}, {})}), {3, 2}, {0}));
  const Tensor y = result(LinearParam{}, {f32({3, 0}, {}), f32({2, 0}, {}), f32({2}, {5, 7})});
  EXPECT_TRUE(repeats(y, {3, 2}, {5, 7}));
}

TEST_P(Pitfalls, OneDimensionalOperandsLoseTheirAxis) {
  const MatmulParam matmul;
  EXPECT_TRUE(repeats(result(matmul, {f32({0, 5}, {}), f32({5}, {1})}), {0}, {}));
  EXPECT_TRUE(repeats(result(matmul, {f32({3}, {1, 2, 3}), f32({3}, {4, 5, 6})}), {}, {32}));
  EXPECT_TRUE(repeats(result(matmul, {f32({3}, {1}), f32({2, 3, 4}, {1})}), {2, 4}, {3}));
}

TEST_P(Pitfalls, NegativeAxisAndIndicesCountFromTheEnd) {
  const Tensor y = result(GatherParam{-1}, {f32({2, 3}, {1, 2, 3, 4, 5, 6}), list({-1, -3})});
  EXPECT_TRUE(repeats(y, {2, 2}, {3, 1, 6, 4}));
}

TEST_P(Pitfalls, OffsetsPastTwoGibibytesDoNotWrap) {
  constexpr std::int64_t kRows = 2097153;
  constexpr std::size_t kBytes = kRows * 1024;
  void* const memory = mmap(nullptr, kBytes, PROT_READ | PROT_WRITE,
                            MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  ASSERT_NE(memory, MAP_FAILED);
  const std::shared_ptr<void> owner(memory, [](void* start) { munmap(start, kBytes); });
  const Tensor table(kU8, {kRows, 1024}, memory);
  const Tensor last = rows_of(table, kRows - 1, kRows);
  const Tensor row = random_bits(kU8, {1, 1024}, 1);
  const auto run = [&](const auto& param, const Inputs& inputs) {
    return make_operation(param)->run(inputs, context())[0];
  };

  run(UpdateRowsParam{}, {table, list({kRows - 1}), row});
  EXPECT_TRUE(same_bits(last, row));
  EXPECT_TRUE(same_bits(run(GatherParam{}, {table, list({kRows - 1})}), row));
  EXPECT_TRUE(same_bits(run(SliceParam{{-1}, {kRows}}, {table}), row));
  // The first and the last row, as one tensor with a stride of 2^31.
  const Tensor ends = view(table, {2, 1024}, {(kRows - 1) * 1024, 1});
  EXPECT_TRUE(same_bits(run(ReduceParam{ReduceOp::kMax, {0}, true}, {ends}), row));
  EXPECT_TRUE(same_bits(rows_of(run(ElementwiseParam{ElementwiseOp::kAbs}, {ends}), 1, 2), row));
}

TEST_P(Pitfalls, NeighbouringQueryHeadsShareAKvHead) {
  const Tensor y = result(AttentionParam{},
                          {f32({1, 6, 1}, {0}), f32({1, 2, 1}, {0}), f32({1, 2, 1}, {10, 20})});
  EXPECT_TRUE(repeats(y, {1, 6, 1}, {10, 10, 10, 20, 20, 20}));
}

TEST_P(Pitfalls, QuantizeRoundsTiesToEvenBeforeAddingTheZeroPoint) {
  const Tensor x = f32({kOdd}, {0.125, 0.375, 0.625, -0.125, -0.375, 100});
  const Tensor y = result(QuantizeParam{kI8}, {x, f32({}, {0.25}), from_integers(kI8, {}, {3})});
  EXPECT_TRUE(same_bits(y, from_integers(kI8, {kOdd}, {3, 5, 5, 3, 1, 127})));
}

INSTANTIATE_TEST_SUITE_P(OnEachIsa, Pitfalls, testing::ValuesIn(supported_isas()),
                         [](const auto& isa) { return isa.param; });

}  // namespace
}  // namespace atb::test
