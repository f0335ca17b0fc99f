#include "tests/support/checked_run.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "tests/support/allocations.h"
#include "tests/support/checks.h"

namespace atb::test {

bool is_updated(const Operation& operation, std::size_t i) {
  const std::vector<InputInfo>& inputs = operation.info().inputs;
  return i < inputs.size() && inputs[i].updated;
}

std::pair<GraphParam, std::vector<Tensor>> as_graph(
    const std::shared_ptr<const Operation>& operation, const std::vector<Tensor>& inputs,
    std::uint64_t constants) {
  GraphParam graph;
  Node node{.operation = operation};
  std::vector<Tensor> others;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const Tensor& input = inputs[i];
    const std::string name = input.defined() ? "in" + std::to_string(i) : "";
    node.inputs.push_back(name);
    if (!input.defined()) continue;
    const bool has_data = input.data() != nullptr || input.size() == 0;
    if ((constants >> i % 64 & 1) != 0 && has_data && !is_updated(*operation, i)) {
      graph.constants.emplace(name, input);
    } else {
      graph.inputs.push_back(name);
      others.push_back(input);
    }
  }
  for (std::size_t i = 0; i < operation->output_count(); ++i) {
    node.outputs.push_back("out" + std::to_string(i));
  }
  graph.outputs = node.outputs;
  graph.nodes.push_back(std::move(node));
  return {std::move(graph), std::move(others)};
}

TensorPack arrange(const Operation& operation, const std::vector<Tensor>& inputs,
                   const Arrangement& arrangement) {
  TensorPack pack{.inputs = inputs};
  const std::vector<Striding>& stridings = arrangement.inputs;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (!stridings.empty()) {
      pack.inputs[i] = restrided(inputs[i], stridings[i % stridings.size()], arrangement.guard);
    } else if (is_updated(operation, i)) {
      pack.inputs[i] = restrided(inputs[i]);
    }
  }
  const std::vector<OutputInfo>& infos = operation.info().outputs;
  for (const TensorDesc& desc : operation.infer_shapes(pack.inputs)) {
    const OutputInfo& info = infos[std::min(pack.outputs.size(), infos.size() - 1)];
    pack.outputs.push_back(info.same_as_input
                               ? pack.inputs[*info.same_as_input]
                               : poisoned(desc, arrangement.outputs, arrangement.guard));
  }
  return pack;
}

std::vector<Tensor> checked_run(const Operation& operation, const std::vector<Tensor>& inputs,
                                const Context& context, const Arrangement& arrangement) {
  const TensorPack pack = arrange(operation, inputs, arrangement);
  const Plan plan = operation.setup(pack, context);
  const Buffer workspace = guarded_workspace(plan.workspace_bytes(), arrangement.guard);

  const Allocations allocations =
      allocations_during([&] { operation.execute(plan, pack, workspace, context); });
  context.synchronize();

  EXPECT_EQ(allocations.count, 0U) << "execute allocated";
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (pack.inputs[i].data() == inputs[i].data() || is_updated(operation, i)) continue;
    EXPECT_TRUE(same_bits(pack.inputs[i], inputs[i])) << "execute changed input " << i;
  }
  for (const Tensor& output : pack.outputs) {
    EXPECT_TRUE(gaps_untouched(output)) << "execute wrote between an output's elements";
  }
  return pack.outputs;
}

}  // namespace atb::test
