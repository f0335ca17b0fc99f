// Every row of the table of kernels, on random problems.
#include "gemm/table.h"

#include <random>
#include <set>

#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

class EachKernel : public testing::TestWithParam<WeightKind> {
 protected:
  std::int64_t pick(const Integers& choices) { return choices[engine_() % choices.size()]; }

  /// Rows are mostly contiguous, so that the kernels work on the guarded memory and not on copies.
  Striding striding() { return kStridings.at(pick({0, 0, 0, 1, 1, 2, 3, 4})); }

  void check(const Trial& trial) {
    const Arrangement arrangement{{striding(), striding(), striding()},
                                  striding(),
                                  pick({0, 0, 1}) == 0 ? Guard::kAfter : Guard::kBefore};
    if (HasFailure()) return;
    expect_right_with_each_kernel(trial, arrangement, static_cast<int>(pick({1, 3})));
  }
  void check_plain(const Sizes& sizes) { check(plain_trial(GetParam(), sizes, engine_())); }
  void check_random(const Sizes& sizes) { check(random_trial(GetParam(), sizes, engine_())); }

 private:
  std::mt19937_64 engine_{static_cast<std::uint64_t>(GetParam())};
};

TEST_P(EachKernel, HandlesBatchesAndMultis) {
  for (const Dims& leading : std::vector<Dims>{{}, {9}, {7, 1}, {7, 4}}) {
    check_plain({4, 5, 3, leading});
    for (int i = 0; i < 6; ++i) check_random({4, 5, 3, leading});
  }
}

TEST_P(EachKernel, HandlesEveryHeightThatATileCanBeLeftWith) {
  for (std::int64_t m = 1; m <= 17; ++m) check_plain({m, 83, 37});
}

TEST_P(EachKernel, HandlesRandomProblemsOfEdgeSizes) {
  const std::vector<Dims> leading = {{}, {}, {}, {1}, {3}, {1, 2}, {2, 1}, {2, 2}};
  for (int i = 0; i < 80; ++i) {
    check_random({pick({1, 1, 2, 3, 4, 5, 6, 7, 13}),
                  pick({1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 48, 63, 64, 65}),
                  pick({1, 2, 3, 4, 5, 15, 16, 17, 31, 32, 33, 63, 64, 65, 127, 128, 129}),
                  leading[i % leading.size()]});
  }
}

TEST_P(EachKernel, CrossesBlocksInEachDirection) {
  for (const Sizes& sizes : std::vector<Sizes>{{601, 18, 33},
                                               {1, 300, 130},
                                               {3, 530, 20},
                                               {50, 140, 70},
                                               {13, 35, 900},
                                               {7, 17, 4230}}) {
    check_plain(sizes);
    check_random(sizes);
  }
  check_random({37, 70, 65, {2, 3}});
}

TEST_P(EachKernel, HandlesSizesOfZero) {
  for (int i = 0; i < 12; ++i) check_random({7, 35, 0, i % 2 == 0 ? Dims{} : Dims{2, 3}});
  for (const Sizes& sizes :
       std::vector<Sizes>{{0, 5, 3}, {4, 0, 3}, {0, 0, 0}, {4, 5, 3, {0}}, {4, 5, 3, {0, 2}}}) {
    for (int i = 0; i < 4; ++i) check_random(sizes);
  }
}

TEST_P(EachKernel, ReadsOperandsThatRepeatByAStrideOfZero) {
  for (const Dims& rows : std::vector<Dims>{{1, 1, 1}, {2, 1, 7}, {1, 3, 1}, {1, 3, 7}}) {
    Trial trial = plain_trial(GetParam(), {7, 19, 40, {2, 3}}, 1);
    GemmTensors& t = trial.tensors;
    t.a = broadcast_to(view(t.a, {rows[0], rows[1], rows[2], 40}, t.a.strides()), t.a.shape());
    if (t.b.layout() == Layout::kPacked) {
      t.b = broadcast_to(rows_of(unpacked(t.b), 0, 1), t.b.shape());
      trial.param.transpose_b = true;
    }
    expect_right_with_each_kernel(trial, {.inputs = {}});
  }
}

INSTANTIATE_TEST_SUITE_P(Weights, EachKernel, testing::ValuesIn(kWeightKinds), kind_name);

TEST(GemmTable, GivesEachRowItsOwnNameWithItsTileAndInstructionSet) {
  std::set<std::string> names;
  for (const gemm::MicroKernel& kernel : gemm::table()) {
    const std::string name = gemm::name_of(kernel);
    EXPECT_TRUE(names.insert(name).second) << name;
    EXPECT_TRUE(name.starts_with("gemm_") && name.ends_with(to_string(kernel.isa))) << name;
    EXPECT_TRUE(contains(name, {"_" + std::to_string(kernel.max_rows) + "x"}));
  }
}

}  // namespace
}  // namespace atb::test
