#include <thread>

#include "tests/compiler/running.h"
#include "tests/support/checked_run.h"

namespace atb::test {
namespace {

using dsl::Array;
using dsl::KernelBuilder;
using dsl::Value;
using enum DataType;

/// A kernel from x [n] to y [n].
class Builder : public testing::Test {
 public:
  testing::AssertionResult gives(const Doubles& in, const Doubles& out) const {
    return always_gives(*k.build(), {floats({std::ssize(in)}, in)},
                        {floats({std::ssize(in)}, out)});
  }

  /// In whatever order it runs.
  testing::AssertionResult checking_finds(const Parts& parts) const {
    for (std::uint64_t seed = 0; seed < 8; ++seed) {
      const auto run = [&] {
        k.build()->checked(seed)->run({floats({4}, {1, 2, 3, 4})}, usual_context());
      };
      if (testing::AssertionResult result = throws_error(run, parts); !result) return result;
    }
    return testing::AssertionSuccess();
  }

  void copy_x_to_y() { k.copy(y(0), x(0), {n}); }

  KernelBuilder k{"k"};
  Array x = k.input("x", "f32[n]");
  Value n = x.size(0);
  Array y = k.output("y", kF32, {n});
};

TEST_F(Builder, VectorLoopsMayUseTheirCounterAndAnyStride) {
  for (const Value& i : k.vector(0, n)) y(n - 1 - i) = x(i) + i * 0.5;
  for (const Value& i : k.vector(1, n, 2)) y(i) += 100;
  EXPECT_TRUE(gives({1, 2, 3, 4, 5}, {7, 105.5, 4, 102.5, 1}));
  EXPECT_EQ(occurrences(listing(*k.build()), "vector j"), 2U);
  Doubles many(5000);
  for (std::size_t i = 0; i < many.size(); ++i)
    many[i] = static_cast<double>(4999 - i) / 2 + (i % 2 == 1 ? 100 : 0);
  EXPECT_TRUE(gives(Doubles(5000), many));
}

TEST_F(Builder, AVectorLoopWhoseIterationsMeetRunsInOrderAndSaysSo) {
  y(0) = x(0);
  for (const Value& i : k.vector(1, n)) y(i) = y(i - 1) + x(i);
  EXPECT_TRUE(gives({1, 2, 3, 4}, {1, 3, 6, 10}));
  const Plan plan = k.build()->setup({.inputs = {floats({4}, {1})}}, usual_context());
  EXPECT_TRUE(contains(plan.explain(), {"not vectorised", "'j'", "'y'"}));
}

TEST_F(Builder, ConditionsLetsAndReductions) {
  const Array top = k.local("top", kF32, {});
  top() = -1e9;
  for (const Value& i : k.vector(0, n)) top() = maximum(top(), x(i));
  copy_x_to_y();
  for (const Value& i : k.loop(0, n / 2)) {
    const Value kept = k.let(y(i));
    if (const auto scope = k.when(kept < top())) {
      y(i) = y(n - 1 - i);
      y(n - 1 - i) = kept;
    }
  }
  EXPECT_TRUE(gives({9, 2, 3, 4, 5}, {9, 4, 3, 2, 5}));
}

TEST_F(Builder, WorkersSeeEachOtherAfterTheirLoop) {
  for (const Value& g : k.groups(0, n, 4)) {
    const Array tile = k.local("tile", kF32, {4});
    for (const Value& w : k.workers(0, 4)) tile(w) = x(g + w);
    for (const Value& w : k.workers(0, 4)) y(g + w) = tile(3 - w);
  }
  EXPECT_TRUE(gives({1, 2, 3, 4, 5, 6, 7, 8}, {4, 3, 2, 1, 8, 7, 6, 5}));
  EXPECT_EQ(occurrences(listing(*k.build()), "barrier"), 1U);
}

TEST_F(Builder, ADoubleBufferWaitsOnceInEachIteration) {
  for (const Value& i : k.loop(0, n, 2)) {
    const Value count = minimum(2, n - i);
    const Array tile = k.local("tile", kF32, {2}, true);
    k.copy(tile(0), x(i), {count});
    for (const Value& j : k.vector(0, count)) y(i + j) = -tile(j);
  }
  EXPECT_TRUE(gives({1, 2, 3, 4, 5}, {-1, -2, -3, -4, -5}));
  EXPECT_EQ(occurrences(listing(*k.build()), "barrier"), 1U);
}

TEST_F(Builder, AnIndexOutOfBoundsIsAnErrorHoweverItRuns) {
  for (const Value& i : k.groups(0, n)) y(i) = x(cast(x(i), kI64));
  for (const Value& i : k.vector(0, cast(x(0), kI64) * 3)) y(i) = 0;
  const auto kernel = k.build();
  for (const auto& way : std::vector<std::shared_ptr<Operation>>{
           kernel, kernel->checked(), kernel->compile(usual_context())}) {
    const auto fails = [&](const Doubles& in, const Parts& parts) {
      return throws_error([&] { way->run({floats({3}, in)}, usual_context()); }, parts,
                          ErrorCode::kOutOfRange);
    };
    EXPECT_TRUE(
        same_bits(way->run({floats({3}, {0, 2, 1})}, usual_context())[0], floats({3}, {0, 1, 2})));
    EXPECT_TRUE(fails({0, 3, 0}, {"index 3", "axis 0 of 'x'", "size is 3"}));
    EXPECT_TRUE(fails({0, 0, -1}, {"index -1", "'x'"}));
    EXPECT_TRUE(fails({0, 1e30, 0}, {"index 9223372036854775807"}));
    EXPECT_TRUE(fails({2, 0, 0}, {"index 5", "'y'"}));
  }
}

TEST_F(Builder, WhatIsPlainlyInBoundsIsNotChecked) {
  for (const Value& g : k.groups(0, n, 8)) {
    for (const Value& i : k.vector(g, minimum(g + 8, n))) y(i) = x(i);
  }
  EXPECT_EQ(occurrences(listing(*k.build()), "check"), 0U);
}

TEST_F(Builder, CheckingFindsAReadOfUnwrittenMemory) {
  for (const Value& i : k.loop(0, n)) {
    const Array t = k.local("t", kF32, {2, 3});
    if (const auto scope = k.when(i == 0)) t(1, 2) = 1;
    y(i) = t(1, 2);
  }
  EXPECT_TRUE(checking_finds({"'t'[1, 2] is read before it is written"}));
}

TEST_F(Builder, CheckingFindsWhatAShortCopyLeavesOfADoubleBuffer) {
  for (const Value& i : k.loop(0, n)) {
    const Array t = k.local("t", kF32, {2}, true);
    k.copy(t(0), x(0), {select(i < 2, 2, 1)});
    y(i) = t(1);
  }
  EXPECT_TRUE(checking_finds({"'t'[1] is read before it is written"}));
}

TEST_F(Builder, ADoubleBufferKeepsItsAxesInMessages) {
  for (const Value& i : k.loop(0, n)) {
    const Array t = k.local("t", kF32, {2}, true);
    k.copy(t(0), x(0), {2});
    y(i) = t(i);
  }
  for (const auto& way :
       {std::shared_ptr<Operation>(k.build()), k.build()->compile(usual_context())}) {
    EXPECT_TRUE(throws_error([&] { way->run({floats({3}, {1})}, usual_context()); },
                             {"index 2", "axis 0 of 't'"}, ErrorCode::kOutOfRange));
  }
}

TEST_F(Builder, TakesFunctionsOfNumbersAlone) {
  const Value three = k.let(7) % 4;
  for (const Value& i : k.loop(0, n)) {
    y(i) = dsl::tanh(0) + dsl::cast(2, kF16) * 3 * x(i) + dsl::cast(200, kU8) * 2 + x(three - 3);
  }
  EXPECT_TRUE(gives({1, 2}, {407, 413}));
}

TEST_F(Builder, AParamIsNoMatrix) {
  const Value x1 = k.param("x1", 2);
  for (const Value& i : k.loop(0, n)) y(i) = 0;
  const Array sums = k.local("sums", kF32, {2, 2});
  for (const Value& i : k.loop(0, 4)) sums(i / 2, i % 2) = 0;
  for (const Value& row : k.loop(0, 2)) {
    for (const Value& term : k.loop(0, n)) {
      for (const Value& col : k.loop(0, 2)) sums(row, col) += x(term) * x1;
    }
  }
  y(0) = sums(1, 1);
  EXPECT_TRUE(gives({1, 2, 3}, {12, 0, 0}));
}

TEST_F(Builder, RefusesAConditionWithNoStatement) {
  for (const Value& i : k.loop(0, n)) {
    if (const auto skip = k.when(x(i) < 0)) continue;
    y(i) = x(i);
  }
  EXPECT_TRUE(throws_error([&] { k.build(); }, {"no break or continue"}));
}

TEST_F(Builder, CheckingFindsAnOutputLeftUnwritten) {
  k.copy(y(0), x(0), {n - 1});
  EXPECT_TRUE(checking_finds({"'y'[3] is never written"}));
}

TEST_F(Builder, CheckingFindsARaceBetweenGroups) {
  copy_x_to_y();
  for (const Value& g : k.groups(0, n)) y(2) += x(g);
  EXPECT_TRUE(checking_finds({"a race on 'y'[2]", "another group"}));
}

TEST_F(Builder, CheckingFindsAWorkerThatWritesWhatOthersRead) {
  copy_x_to_y();
  for (const Value& w : k.workers(0, n)) y(w) = y(1) + 1;
  EXPECT_TRUE(checking_finds({"a race on 'y'[1]", "another worker"}));
}

TEST_F(Builder, RefusesWhatItCannotRecord) {
  EXPECT_TRUE(throws_error([&] { x(0) = 1; }, {"'x' is an input"}));
  EXPECT_TRUE(throws_error([&] { x(0, 0); }, {"'x' has 1 axes, but got 2"}));
  EXPECT_TRUE(throws_error([&] { x(x(0)); }, {"index of 'x'", "integer"}));
  EXPECT_TRUE(throws_error([&] { k.local("t", kF32, {cast(x(0), kI64)}); },
                           {"'t'", "only on the inputs' sizes"}));
  EXPECT_TRUE(throws_error([&] { y(0) = dsl::input("z"); }, {"formula"}));
  EXPECT_TRUE(
      throws_error([&] { y(0) = KernelBuilder("other").param("p"); }, {"another kernel builder"}));
  EXPECT_TRUE(throws_error([&] { static_cast<void>(k.loop(0, n, 0)); }, {"step is 0"}));
  Value leaked = 0;
  for (const Value& g : k.groups(0, n)) {
    leaked = g;
    EXPECT_TRUE(throws_error([&] { static_cast<void>(k.groups(0, n)); },
                             {"groups cannot lie within groups"}));
    EXPECT_TRUE(throws_error([&] { k.build(); }, {"still open"}));
  }
  EXPECT_TRUE(throws_error([&] { y(leaked); }, {"'g' is used after the end"}));
  const Value before = y(0);
  y(1) = 2;
  EXPECT_TRUE(throws_error([&] { y(2) = before; }, {"'y'", "let"}));
}

TEST_F(Builder, RefusesAnElementThatTheNextIterationWouldChange) {
  copy_x_to_y();
  const Value first = y(0);
  for (const Value& i : k.loop(0, n)) y(i) = first + 1;
  EXPECT_TRUE(throws_error([&] { k.build(); }, {"'y'", "let"}));
}

TEST_F(Builder, RefusesANegativeSize) {
  const Array t = k.local("t", kF32, {n - 5});
  k.copy(t(0), x(0), {n - 5});
  copy_x_to_y();
  const auto kernel = k.build();
  EXPECT_TRUE(
      throws_error([&] { kernel->run({floats({2}, {1})}, usual_context()); }, {"'t'", "-3"}));
  EXPECT_TRUE(throws_error(
      [&] { kernel->compile(usual_context())->run({floats({2}, {1})}, usual_context()); },
      {"negative"}));
}

TEST(KernelBuilder, ConvertsTypesAndComputesShapes) {
  KernelBuilder k("histogram");
  const Array x = k.input("x", "u8[..., n]");
  const Value scale = k.param("scale", 0.5);
  const Array y = k.output("y", kF16, {x.size(0), (x.size(1) + 1) / 2});
  for (const Value& row : k.groups(0, x.size(0))) {
    const Array counts = k.local("counts", kI32, {y.size(1)});
    for (const Value& i : k.vector(0, y.size(1))) counts(i) = 0;
    for (const Value& i : k.loop(0, x.size(1))) counts(x(row, i) % y.size(1)) += 1;
    for (const Value& i : k.vector(0, y.size(1))) y(row, i) = counts(i) * scale;
  }
  EXPECT_TRUE(always_gives(*k.build(), {from_integers(kU8, {2, 1, 3}, {255, 1, 2, 0, 0, 200})},
                           {from_doubles(kF16, {2, 1, 2}, {0.5, 1, 1.5, 0})}));
}

TEST_F(Builder, ThreadsShareAKernel) {
  for (const Value& g : k.groups(0, n, 16)) {
    const Array t = k.local("t", kF32, {n});
    k.copy(t(0), x(0), {n});
    for (const Value& i : k.vector(g, minimum(g + 16, n))) y(i) = t(i);
  }
  const auto kernel = k.build();
  const Tensor in = random_tensor(kF32, {20000}, 1);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int i = 0; i < 3; ++i) {
    threads.emplace_back([&] {
      EXPECT_TRUE(same_bits(kernel->run({in}, usual_context())[0], in));
      EXPECT_TRUE(same_bits(kernel->compile(usual_context())->run({in}, usual_context())[0], in));
    });
  }
}

}  // namespace
}  // namespace atb::test
