// execute allocates nothing, and writes only to its outputs and workspace. tests/ops holds each
// single operator to the same.
#include <gtest/gtest.h>

#include <cstdlib>
#include <thread>

#include "tests/promises/transformer.h"
#include "tests/support/allocations.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum DataType;

TEST(AllocationCounter, SeesEveryWayToTheHeap) {
  // Keeps the compiler from dropping an allocation that is freed unused.
  const auto used = [](void* block) {
    void* const volatile copy = block;
    return copy;
  };
  const auto count = [](const std::function<void()>& call) {
    return allocations_during(call).count;
  };
  EXPECT_EQ(count([] {}), 0U);
  EXPECT_EQ(count([&] { std::free(used(std::malloc(8))); }), 1U);
  EXPECT_EQ(count([&] { std::free(used(std::calloc(2, 8))); }), 1U);
  EXPECT_EQ(count([&] { std::free(used(std::aligned_alloc(64, 64))); }), 1U);
  EXPECT_EQ(count([&] { operator delete(used(operator new(8))); }), 1U);
  EXPECT_GE(allocations_during([] { Tensor::empty(kU8, {5000}); }).bytes, 5000U);
  const auto on_another_thread = [] { std::thread([] { Tensor::empty(kU8, {50000}); }).join(); };
  EXPECT_GE(allocations_during(on_another_thread).bytes, 50000U);
}

TEST(Execute, OfAGraphNeitherAllocatesNorStraysOnAnyThreads) {
  for (const bool optimize : {true, false}) {
    for (const DataType weights : {kF32, kBf16}) {
      GraphParam graph = transformer_graph({.layers = 2, .weights = weights});
      graph.optimize = optimize;
      const auto model = make_operation(graph);
      for (const int threads : {1, 3}) {
        for (const Context& context : contexts_per_isa(threads)) {
          SCOPED_TRACE(testing::Message() << context.isa() << " on " << threads);
          const std::vector<Tensor> inputs = batch_of({33, 1, 0, 70});
          const std::vector<Tensor> outputs = checked_run(*model, inputs, context);
          // Reading poisoned memory would give NaN, which is near nothing finite.
          EXPECT_TRUE(near(outputs[0], Doubles(outputs[0].size(), 0), 10));
          EXPECT_TRUE(same_bits(checked_run(*model, inputs, context,
                                            {{Striding::kGaps}, Striding::kGaps, Guard::kBefore}),
                                outputs));
        }
      }
    }
  }
}

TEST(Execute, WithManyTensorsDoesNotAllocate) {
  const Tensor x = random_tensor(kF32, {300}, 1);
  const Context context({.threads = 1});
  const auto parts = checked_run(*make_operation(SplitParam{.parts = 300}), {x}, context);
  EXPECT_TRUE(same_bits(checked_run(*make_operation(ConcatParam{}), parts, context)[0], x));
}

TEST(Execute, LeavesConstantsAsTheyWere) {
  // The constant's last reader could work in place, if it were an intermediate.
  const Tensor constant = random_tensor(kF32, {67}, 1);
  const Tensor before = clone(constant);
  const ElementwiseParam add{ElementwiseOp::kAdd};
  const auto graph = make_operation(GraphParam{
      .inputs = {"x"},
      .outputs = {"y"},
      .constants = {{"c", constant}},
      .nodes = {{add, {"c", "x"}, {"sum"}}, {SoftmaxParam{}, {"sum"}, {"y"}}},
  });
  const Context context({.threads = 1});
  const std::vector<Tensor> inputs = {random_tensor(kF32, {67}, 2)};
  const std::vector<Tensor> first = checked_run(*graph, inputs, context);
  EXPECT_TRUE(same_bits(checked_run(*graph, inputs, context), first));
  EXPECT_TRUE(same_bits(constant, before));
}

Plan plan_for(int layers, const Integers& lengths, int threads) {
  return make_operation(transformer_graph({.layers = layers}))
      ->setup({batch_of(lengths)}, Context({.threads = threads}));
}

TEST(Workspace, DoesNotGrowWithDepth) {
  const std::size_t shallow = plan_for(2, {100, 28}, 2).workspace_bytes();
  EXPECT_GT(shallow, 0U);
  EXPECT_EQ(plan_for(12, {100, 28}, 2).workspace_bytes(), shallow);
}

TEST(Workspace, IsWithinFivePercentOfWhatIsAliveAtOnce) {
  for (const Integers& lengths : std::vector<Integers>{{16}, {128}, {512}, {67, 3, 200}}) {
    for (const int threads : {1, 4}) {
      const Plan plan = plan_for(4, lengths, threads);
      // At most the feed-forward's input, its inner tensor four times as wide, and its output.
      const auto tokens = static_cast<std::size_t>(plan.outputs()[0].shape[0]);
      const std::size_t hidden_bytes = tokens * Transformer().hidden * sizeof(float);
      EXPECT_GE(plan.workspace_lower_bound(), 4 * hidden_bytes);
      EXPECT_LE(plan.workspace_lower_bound(), 6 * hidden_bytes) << plan.explain();
      EXPECT_GE(plan.workspace_bytes(), plan.workspace_lower_bound());
      EXPECT_LE(plan.workspace_bytes(), plan.workspace_lower_bound() * 105 / 100) << plan.explain();
    }
  }
}

}  // namespace
}  // namespace atb::test
