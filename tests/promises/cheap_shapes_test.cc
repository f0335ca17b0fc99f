// A plan for new shapes repacks nothing, and lengths are data.
#include <gtest/gtest.h>

#include "tests/promises/transformer.h"
#include "tests/support/allocations.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

std::size_t bytes_taken_by_setup(std::int64_t hidden, const Integers& lengths) {
  const auto model = make_operation(transformer_graph({.hidden = hidden}));
  const TensorPack pack{batch_of(lengths)};
  const Context context({.threads = 2});
  return allocations_during([&] { model->setup(pack, context); }).bytes;
}

TEST(Setup, TakesMemoryNeitherForTheWeightsNorForTheTokens) {
  const std::size_t small = bytes_taken_by_setup(48, {5});
  // The smallest weight of this model takes 256 KiB, and so do its hidden states.
  const std::size_t large = bytes_taken_by_setup(256, {256});
  EXPECT_LT(large, 128U * 1024);
  EXPECT_LT(large, small + 4096);
}

TEST(Setup, LeavesNoPackingOfConstantsToExecute) {
  const Plan plan = make_operation(transformer_graph())->setup({batch_of({1})}, Context());
  EXPECT_FALSE(contains(plan.explain(), {"pack_weight"}));
}

TEST(Setup, NeedsNoData) {
  const auto model = make_operation(transformer_graph());
  const Context context;
  Prepared call(model, batch_of({9, 20}), context);
  call.plan = model->setup(
      {{Tensor(DataType::kI32, {29}, nullptr), Tensor(DataType::kI32, {3}, nullptr)}}, context);
  call.execute();
  EXPECT_TRUE(same_bits(call.pack.outputs, model->run(call.pack.inputs, context)));
}

TEST(Plan, ServesEveryWayToDivideItsTokens) {
  const auto model = make_operation(transformer_graph());
  for (const Context& context : contexts_per_isa(2)) {
    Prepared call(model, batch_of({50, 50, 50}), context);
    for (const Integers& lengths : std::vector<Integers>{{1, 148, 1}, {0, 0, 150}, {70, 13, 67}}) {
      call.pack.inputs = batch_of(lengths);
      call.execute();
      EXPECT_TRUE(same_bits(call.pack.outputs, model->run(call.pack.inputs, context)));
    }
  }
}

TEST(Plan, ReadsADenseWeightAfreshOnEachCall) {
  const auto linear = make_operation(LinearParam{});
  const auto random = [](std::uint64_t seed) {
    return random_tensor(DataType::kF32, {19, 19}, seed);
  };
  const Prepared call(linear, {random(1), random(2)}, Context());
  call.execute();
  copy_elements(random(3), call.pack.inputs[1]);
  call.execute();
  EXPECT_TRUE(same_bits(call.pack.outputs, linear->run({random(1), random(3)}, call.context)));
}

}  // namespace
}  // namespace atb::test
