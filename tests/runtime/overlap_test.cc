// Outputs that share memory with inputs, each other, themselves or the workspace.
#include <gtest/gtest.h>

#include <random>

#include "atb/atb.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum DataType;
using Tensors = std::vector<Tensor>;

const ElementwiseParam kAdd{ElementwiseOp::kAdd};

void execute(const Operation& operation, const TensorPack& pack) {
  const Context context({.threads = 1});
  const Plan plan = operation.setup(pack, context);
  operation.execute(plan, pack, context.allocate(plan.workspace_bytes()), context);
}

/// Runs the pack, and compares its outputs with those of a run on memory of their own.
testing::AssertionResult gives_the_right_result(const Operation& operation,
                                                const TensorPack& pack) {
  const Tensors expected = operation.run(pack.inputs, Context({.threads = 1}));
  execute(operation, pack);
  return same_bits(pack.outputs, expected);
}

TEST(Overlap, ElementwiseWorksInPlaceOfEitherInputOrBoth) {
  const auto add = make_operation(kAdd);
  const Tensor a = random_tensor(kF32, {3, 67}, 1);
  const Tensor b = random_tensor(kF32, {3, 67}, 2);
  EXPECT_TRUE(gives_the_right_result(*add, {{a, b}, {a}}));
  EXPECT_TRUE(gives_the_right_result(*add, {{a, b}, {b}}));
  EXPECT_TRUE(gives_the_right_result(*add, {{a, a}, {a}}));
}

TEST(Overlap, ColumnsOfOneMatrixAreApart) {
  const Tensor matrix = random_tensor(kF32, {5, 12}, 1);
  const auto columns = [&](std::int64_t first) { return view(matrix, {5, 4}, {12, 1}, first); };
  EXPECT_TRUE(
      gives_the_right_result(*make_operation(kAdd), {{columns(0), columns(8)}, {columns(4)}}));
}

TEST(Overlap, ShiftedOrBroadcastInputUnderTheOutputIsRefused) {
  const auto add = make_operation(kAdd);
  const Tensor memory = random_tensor(kF32, {5, 67}, 1);
  const Tensor before = clone(memory);
  const Tensor top = rows_of(memory, 0, 4);
  for (const TensorPack& pack : {TensorPack{{top, top}, {rows_of(memory, 1, 5)}},
                                 TensorPack{{top, rows_of(memory, 0, 1)}, {top}}}) {
    EXPECT_TRUE(throws_error([&] { execute(*add, pack); }, {"Elementwise", "'y'", "overlaps"}));
  }
  EXPECT_TRUE(same_bits(memory, before));
}

TEST(Overlap, TwoOutputsInOnePlaceAreRefused) {
  const Tensor y = Tensor::zeros(kF32, {3});
  const TensorPack pack{{Tensor::zeros(kF32, {6})}, {y, y}};
  EXPECT_TRUE(
      throws_error([&] { execute(*make_operation(SplitParam{.parts = 2}), pack); }, {"overlaps"}));
}

TEST(Overlap, OutputThatRepeatsItsOwnElementsIsRefused) {
  const Tensor x = Tensor::zeros(kF32, {3, 4});
  for (const Dims& strides : {Dims{0, 1}, Dims{2, 1}, Dims{1, -1}}) {
    const Tensor y = view(Tensor::zeros(kF32, {24}), {3, 4}, strides, 6);
    EXPECT_TRUE(throws_error([&] { execute(*make_operation(kAdd), {{x, x}, {y}}); },
                             {"'y'", to_string(strides)}));
  }
}

TEST(Overlap, TensorInsideTheWorkspaceIsRefused) {
  const auto softmax = make_operation(SoftmaxParam{});
  const Context context({.threads = 1});
  const Tensor x = Tensor::zeros(kF32, {16, 16});
  const TensorPack pack{{x}, {view(Tensor::zeros(kF32, {16, 16}), {16, 16}, {1, 16})}};
  const Plan plan = softmax->setup(pack, context);
  ASSERT_EQ(plan.workspace_bytes(), 1024U);
  EXPECT_TRUE(throws_error([&] { softmax->execute(plan, pack, Buffer(x.data(), 1024), context); },
                           {"'x'", "workspace"}));
}

TEST(Overlap, UpdatedInputMustBeWritableAndItsOwnOutput) {
  const auto update = make_operation(UpdateRowsParam{});
  const Tensor table = Tensor::zeros(kF32, {4, 3});
  const Tensor index = Tensor::zeros(kI32, {1});
  const Tensor row = Tensor::zeros(kF32, {1, 3});
  const Tensor frozen(table.data<const float>(), {4, 3});
  const Tensor repeating = broadcast_to(Tensor::zeros(kF32, {3}), {4, 3});
  const Context context({.threads = 1});
  EXPECT_EQ(update->run({table, index, row}, context)[0].data(), table.data());
  EXPECT_TRUE(throws_error([&] { execute(*update, {{table, index, row}, {clone(table)}}); },
                           {"'table'", "same"}));
  EXPECT_TRUE(throws_error([&] { update->run({frozen, index, row}, context); }, {"read-only"}));
  EXPECT_TRUE(throws_error([&] { update->run({repeating, index, row}, context); }, {"'table'"}));
}

TEST(Overlap, AnyPlacementInOneBlockIsRightOrRefused) {
  const std::vector<std::shared_ptr<Operation>> operations = {
      make_operation(kAdd),
      make_operation(MatmulParam{}),
      make_operation(LinearParam{}),
      make_operation(AttentionParam{}),
      make_operation(RmsNormParam{.axis = 0, .output_sum = true}),
      make_operation(GraphParam{
          .inputs = {"a", "b", "c"},
          .outputs = {"early", "late"},
          .nodes = {{SoftmaxParam{}, {"a"}, {"early"}},
                    {TransposeParam{}, {"b"}, {"turned"}},
                    {LinearParam{}, {"early", "turned", "", "c"}, {"late"}}},
      }),
  };
  const std::vector<Dims> layouts = {{4, 1}, {4, 1}, {1, 4}, {12, 1}, {-12, 1}, {12, 3}, {4, -1}};
  std::mt19937_64 engine(1);
  for (const auto& operation : operations) {
    const std::string& type = operation->info().type;
    const std::size_t inputs =
        type == "Elementwise" || type == "Matmul" || type == "Linear" ? 2 : 3;
    int accepted = 0;
    for (int i = 0; i < 1000; ++i) {
      const Tensor memory = random_tensor(kF32, {160}, 2);
      const auto somewhere = [&] {
        const Dims& strides = layouts[engine() % layouts.size()];
        return view(memory, {4, 4}, strides, 36 + 4 * static_cast<std::int64_t>(engine() % 20));
      };
      TensorPack pack;
      while (pack.inputs.size() < inputs) pack.inputs.push_back(somewhere());
      while (pack.outputs.size() < operation->output_count()) pack.outputs.push_back(somewhere());
      try {
        ASSERT_TRUE(gives_the_right_result(*operation, pack)) << type << ", placement " << i;
        ++accepted;
      } catch (const Error& error) {
        ASSERT_TRUE(contains(error.what(), {"overlaps"}));
      }
    }
    EXPECT_GT(accepted, 0) << type;
  }
}

}  // namespace
}  // namespace atb::test
