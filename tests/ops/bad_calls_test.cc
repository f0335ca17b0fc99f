// Runs the table's bad calls.
#include <gtest/gtest.h>

#include "tests/ops/table.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

class BadCalls : public testing::TestWithParam<std::string> {};

void expect_refused_before_running(const BadCall& call, const Parts& parts) {
  std::shared_ptr<const Operation> operation;
  const TensorPack pack{.inputs = call.inputs};
  const Context context({.threads = 1});
  EXPECT_TRUE(throws_error(
      [&] {
        operation = call.make();
        operation->setup(pack, context);
      },
      parts));
  if (!operation) return;
  const Status status = operation->validate(pack);
  ASSERT_FALSE(status.ok());
  EXPECT_NE(status.code(), ErrorCode::kInternal);
  const Parts same = {status.message()};
  EXPECT_TRUE(throws_error([&] { operation->setup(pack, context); }, same, status.code()));
  EXPECT_TRUE(throws_error([&] { operation->infer_shapes(pack.inputs); }, same, status.code()));
  EXPECT_TRUE(throws_error([&] { operation->run(pack.inputs, context); }, same, status.code()));
}

void expect_refused_while_running(const BadCall& call, const Parts& parts) {
  const auto operation = call.make();
  for (const Context& context : contexts_per_isa(3)) {
    const TensorPack pack = arrange(*operation, call.inputs);
    const Plan plan = operation->setup(pack, context);
    const Buffer workspace = guarded_workspace(plan.workspace_bytes());
    EXPECT_TRUE(throws_error(
        [&] {
          operation->execute(plan, pack, workspace, context);
          context.synchronize();
        },
        parts, ErrorCode::kOutOfRange));
    for (std::size_t i = 0; i < call.inputs.size(); ++i) {
      if (!call.inputs[i].defined() || call.inputs[i].layout() != Layout::kStrided) continue;
      EXPECT_TRUE(same_bits(pack.inputs[i], call.inputs[i])) << "input " << i;
    }
    if (!operation->info().outputs[0].same_as_input) {
      EXPECT_TRUE(elements_untouched(pack.outputs[0]));
    }
  }
}

TEST_P(BadCalls, AreRefusedWithAMessageThatSaysWhy) {
  int number = 0;
  for (const BadCall& call : table_of(GetParam()).bad_calls) {
    Parts parts = call.parts;
    parts.push_back(call.type);
    SCOPED_TRACE("bad call " + std::to_string(number++) + ": " + testing::PrintToString(parts));
    if (call.bad_index) {
      expect_refused_while_running(call, parts);
    } else {
      expect_refused_before_running(call, parts);
    }
  }
}

TEST_P(BadCalls, AreRefusedAsAGraphToo) {
  const Context context({.threads = 1});
  for (const BadCall& call : table_of(GetParam()).bad_calls) {
    for (const std::uint64_t constants : kChoicesOfConstants) {
      SCOPED_TRACE(call.type + testing::PrintToString(call.parts) + ", constants " +
                   std::to_string(constants));
      try {
        const auto operation = call.make();
        // A bad index is found only if the updated inputs do not overlap.
        const Inputs given = call.bad_index ? arrange(*operation, call.inputs).inputs : call.inputs;
        auto [graph, inputs] = as_graph(operation, given, constants);
        graph.optimize = !graph.outputs.empty();  // Or the node is dropped unchecked.
        make_operation(graph)->run(inputs, context);
        ADD_FAILURE() << "nothing was thrown";
      } catch (const Error& error) {
        EXPECT_NE(error.code(), ErrorCode::kInternal) << error.what();
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Operators, BadCalls, testing::ValuesIn(family_names()),
                         [](const auto& family) { return family.param; });

}  // namespace
}  // namespace atb::test
