// An operator of the program's own, as a node of a graph.
#include <atb/atb.h>

#include <iostream>
#include <numeric>

namespace {

class RunningSum final : public atb::PluginOperation {
 public:
  RunningSum()
      : PluginOperation({.type = "RunningSum",
                         .inputs = {{.name = "x", .data_types = {atb::DataType::kF32}}},
                         .outputs = {{.name = "sums"}}},
                        {.in_place = {0}}) {}

 protected:
  std::vector<atb::TensorDesc> infer(const atb::plugin::Inputs& inputs) const override {
    if (inputs.input(0).rank() != 1) {
      throw atb::Error(atb::ErrorCode::kInvalidArgument, "x must have one axis");
    }
    return {inputs.input(0).desc()};
  }

  void compute(const atb::plugin::Call& call) const override {
    const auto* x = call.input(0).data<const float>();
    std::partial_sum(x, x + call.input(0).size(), call.output(0).data<float>());
  }
};

}  // namespace

int main() {
  const auto graph = atb::make_operation(atb::GraphParam{
      .inputs = {"x"},
      .outputs = {"sums"},
      .nodes = {{atb::ElementwiseParam{.op = atb::ElementwiseOp::kSquare}, {"x"}, {"squares"}},
                {std::make_shared<RunningSum>(), {"squares"}, {"sums"}}}});

  const auto outputs = graph->run({atb::Tensor::from<float>({1, 2, 3, 4})}, atb::Context());
  std::cout << "sums =";
  for (const float sum : outputs[0].values<const float>()) std::cout << ' ' << sum;
  std::cout << '\n';
}
