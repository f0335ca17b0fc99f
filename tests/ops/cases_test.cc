// Runs every case of the table in each way that an operator can be called. Only the first test asks
// the reference; the others hold a call to the bits of the plainest one.
#include <gtest/gtest.h>

#include <algorithm>

#include "atb/graph.h"
#include "atb/pack_weight.h"
#include "tests/ops/table.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using Tensors = std::vector<Tensor>;

class Cases : public testing::TestWithParam<std::string> {
 protected:
  /// Calls `check` for each case of the family, until enough have failed to show the pattern.
  static void for_each_case(const std::function<void(const Case&)>& check) {
    const auto* result = testing::UnitTest::GetInstance()->current_test_info()->result();
    const Table table = table_of(GetParam());
    ASSERT_FALSE(table.cases.empty());
    for (const Case& each : table.cases) {
      SCOPED_TRACE(describe(each));
      EXPECT_NO_THROW(check(each));
      if (result->total_part_count() >= 20) return;
    }
  }

  /// The same on each instruction set, with the case's outputs on one thread.
  static void for_each_result(
      const std::function<void(const Case&, const Context&, const Tensors&)>& check) {
    for (const Context& context : contexts_per_isa()) {
      SCOPED_TRACE(context.isa());
      for_each_case([&](const Case& each) {
        check(each, context, each.operation->run(own_inputs(each), context));
      });
    }
  }

  /// The inputs, with copies of those that the operation updates.
  static Tensors own_inputs(const Case& each) {
    Tensors inputs = each.inputs;
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_updated(*each.operation, i)) inputs[i] = clone(inputs[i]);
    }
    return inputs;
  }
};

TEST_P(Cases, MatchTheReferenceOnEveryInstructionSet) {
  const std::vector<Context> contexts = contexts_per_isa();
  for_each_case([&](const Case& each) {
    const Outputs expected = each.expect(each.inputs);
    Tensors best;
    for (const Context& context : contexts) {
      SCOPED_TRACE(context.isa());
      const Tensors outputs = checked_run(*each.operation, each.inputs, context);
      ASSERT_EQ(outputs.size(), expected.size());
      for (std::size_t i = 0; i < outputs.size(); ++i) {
        const auto& [desc, exact, values, tolerances] = expected[i];
        ASSERT_EQ((TensorDesc{outputs[i].dtype(), outputs[i].shape()}), desc) << "output " << i;
        EXPECT_TRUE(exact.defined() ? same_bits(outputs[i], exact)
                                    : near(outputs[i], values, tolerances))
            << "output " << i;
      }
      // The portable kernels may lack a fused multiply-add.
      if (best.empty()) {
        best = outputs;
      } else if (context.isa() != "portable") {
        EXPECT_TRUE(same_bits(outputs, best));
      }
    }
  });
}

TEST_P(Cases, GiveTheSameBitsOnThreeThreads) {
  std::map<std::string_view, Context> threaded;
  for (const Context& context : contexts_per_isa(3)) threaded.emplace(context.isa(), context);
  for_each_result([&](const Case& each, const Context& context, const Tensors& expected) {
    EXPECT_TRUE(same_bits(checked_run(*each.operation, each.inputs, threaded.at(context.isa()),
                                      {.guard = Guard::kBefore}),
                          expected));
  });
}

TEST_P(Cases, GiveTheSameBitsWithAnyStrides) {
  using enum Striding;
  // Each striding reaches each of the first inputs, beside both its own kind and others.
  const std::vector<Arrangement> arrangements = {
      {.inputs = {kPaddedRows}},
      {.inputs = {kContiguous, kColumnMajor}, .outputs = kReversed},
      {.inputs = {kColumnMajor, kContiguous, kReversed}, .outputs = kPaddedRows},
      {.inputs = {kGaps, kReversed}, .outputs = kColumnMajor},
      {.inputs = {kReversed, kGaps}, .outputs = kGaps, .guard = Guard::kBefore},
  };
  for_each_result([&](const Case& each, const Context& context, const Tensors& expected) {
    for (const Arrangement& arrangement : arrangements) {
      SCOPED_TRACE("the first input is " + std::string(to_string(arrangement.inputs[0])));
      EXPECT_TRUE(
          same_bits(checked_run(*each.operation, each.inputs, context, arrangement), expected));
    }
  });
}

TEST_P(Cases, WorkInPlaceOrRefuseTo) {
  const Context context({.threads = 3});
  for_each_case([&](const Case& each) {
    const Operation& operation = *each.operation;
    const Tensors expected = operation.run(own_inputs(each), context);
    for (std::size_t i = 0; i < each.inputs.size() && !expected.empty(); ++i) {
      const Tensor& input = each.inputs[i];
      if (input.dtype() != expected[0].dtype() || input.shape() != expected[0].shape()) continue;
      SCOPED_TRACE("the output is input " + std::to_string(i));
      TensorPack pack = arrange(operation, each.inputs);
      pack.outputs[0] = pack.inputs[i];
      try {
        const Plan plan = operation.setup(pack, context);
        operation.execute(plan, pack, context.allocate(plan.workspace_bytes()), context);
        EXPECT_TRUE(same_bits(pack.outputs, expected));
      } catch (const Error& error) {
        EXPECT_EQ(error.code(), ErrorCode::kInvalidArgument) << error.what();
        EXPECT_TRUE(same_bits(pack.inputs[i], input));
      }
    }
  });
}

TEST_P(Cases, GiveTheSameBitsByNameAndAsAGraph) {
  const Context context({.threads = 1});
  for_each_case([&](const Case& each) {
    const Tensors expected = each.operation->run(own_inputs(each), context);
    const auto by_name = make_operation(each.operation->info().type, each.operation->params());
    EXPECT_TRUE(by_name->params() == each.operation->params());
    EXPECT_TRUE(same_bits(by_name->run(own_inputs(each), context), expected));

    for (const std::uint64_t constants : kChoicesOfConstants) {
      SCOPED_TRACE("constants " + std::to_string(constants));
      const auto [graph, inputs] = as_graph(each.operation, each.inputs, constants);
      EXPECT_TRUE(same_bits(checked_run(*make_operation(graph), inputs, context), expected));
    }
  });
}

INSTANTIATE_TEST_SUITE_P(Operators, Cases, testing::ValuesIn(family_names()),
                         [](const auto& family) { return family.param; });

TEST(PackedWeights, GiveTheSameBitsAsDenseOnes) {
  const std::vector<Context> contexts = contexts_per_isa(3);
  for (const std::string& family : family_names()) {
    for (const Case& each : table_of(family).cases) {
      if (!each.packable) continue;
      SCOPED_TRACE(describe(each));
      const std::vector<InputInfo>& infos = each.operation->info().inputs;
      const auto weight = std::ranges::find_if(infos, &InputInfo::accepts_packed) - infos.begin();
      Tensors inputs = each.inputs;
      inputs.at(weight) = pack_weight(inputs.at(weight));
      for (const Context& context : contexts) {
        ASSERT_TRUE(same_bits(checked_run(*each.operation, inputs, context),
                              each.operation->run(each.inputs, context)))
            << context.isa();
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
