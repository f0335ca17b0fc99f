#include "ops/builtin.h"
#include "ops/gemm_step.h"
#include "ops/infer/activation.h"

namespace atb {
BOOST_DESCRIBE_STRUCT(LinearParam, (), (activation))
}

namespace atb::ops {
namespace {

class Linear final : public Builtin<LinearParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const Value& residual = inputs[3];
    const Dims shape = linear_shape(inputs[0], inputs[1], inputs[2]);
    if (residual.present() && core::broadcast_shapes(residual.shape, shape) != shape) {
      refuse("residual ", describe(residual), " must broadcast to the output's shape ", shape);
    }
    return {{inputs[0].dtype, shape}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    lower_with_epilogue(builder, inputs, {}, outputs[0]);
  }

  bool takes_epilogue() const override { return true; }

  void lower_with_epilogue(Builder& builder, Values inputs, const runtime::Epilogue& epilogue,
                           const Value& output) const override {
    add_product(builder,
                {.a = inputs[0],
                 .b = transposed(inputs[1]),
                 .type = inputs[0].dtype,
                 .bias = inputs[2],
                 .residual = inputs[3],
                 .activation = param().activation},
                epilogue, output);
  }
};

}  // namespace

void register_linear(Registry& registry) {
  add_builtin<Linear>(
      registry,
      {.summary = "y = activation(x·weightᵀ + bias) + residual, for x [..., K] and weight [N, K].",
       .inputs = {{.name = "x", .data_types = float_types()},
                  {.name = "weight", .data_types = float_types(), .accepts_packed = true},
                  {.name = "bias", .data_types = float_types(), .optional = true},
                  {.name = "residual", .data_types = float_types(), .optional = true}},
       .outputs = {{.name = "y"}}});
}

}  // namespace atb::ops
