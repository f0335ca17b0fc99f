// One operator, on memory that the program owns: y = relu(x·weightᵀ + bias).
#include <atb/atb.h>

#include <array>
#include <iostream>

int main() try {
  const std::array<float, 6> x{1, 2, 3, 4, 5, 6};
  const std::array<float, 6> weight{1, 0, 0, 0, 1, 1};
  const std::array<float, 2> bias{0.5F, -5};
  std::array<float, 4> y{};

  const atb::Context context;
  const auto linear = atb::make_operation(atb::LinearParam{.activation = atb::Activation::kRelu});
  const atb::TensorPack pack{
      .inputs = {atb::Tensor(x.data(), {2, 3}), atb::Tensor(weight.data(), {2, 3}),
                 atb::Tensor(bias.data(), {2})},
      .outputs = {atb::Tensor(y.data(), {2, 2})}};

  // Once for these shapes.
  const atb::Plan plan = linear->setup(pack, context);
  const atb::Buffer workspace = context.allocate(plan.workspace_bytes());
  // As often as you like. It allocates nothing.
  linear->execute(plan, pack, workspace, context);

  std::cout << "y =";
  for (const float value : y) std::cout << ' ' << value;
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
