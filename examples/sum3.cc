// A graph of two nodes, a + b + c, which runs as one pass over memory.
#include <atb/atb.h>

#include <iostream>
#include <vector>

int main() try {
  const atb::ElementwiseParam add{.op = atb::ElementwiseOp::kAdd};
  const auto sum3 =
      atb::make_operation(atb::GraphParam{.inputs = {"a", "b", "c"},
                                          .outputs = {"output"},
                                          .nodes = {{add, {"a", "b"}, {"a_add_b_output"}},
                                                    {add, {"a_add_b_output", "c"}, {"output"}}}});

  const atb::Context context;
  const std::vector<atb::Tensor> inputs{atb::Tensor::from<float>({1, 2, 3}),
                                        atb::Tensor::from<float>({10, 20, 30}),
                                        atb::Tensor::from<float>({100, 200, 300})};
  const std::vector<atb::Tensor> outputs = sum3->run(inputs, context);

  std::cout << "output =";
  for (const float value : outputs[0].values<float>()) std::cout << ' ' << value;
  std::cout << "\n\n" << sum3->setup({.inputs = inputs}, context).explain();
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
