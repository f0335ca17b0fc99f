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
    const Value& x = inputs[0];
    const Value& weight = inputs[1];
    const Value& bias = inputs[2];
    const Value& residual = inputs[3];
    if (x.rank() == 0) refuse("input ", describe(x), " must have shape [..., K]");
    if (weight.rank() != 2 || weight.shape[1] != x.shape.back()) {
      refuse("weight has shape ", weight.shape, ", but input ", describe(x), " needs [N, ",
             x.shape.back(), "]");
    }
    Dims shape = x.shape;
    shape.back() = weight.shape[0];
    if (bias.present() && bias.shape != Dims{shape.back()}) {
      refuse("bias has shape ", bias.shape, ", but weight ", describe(weight), " needs [",
             shape.back(), "]");
    }
    if (residual.present() && core::broadcast_shapes(residual.shape, shape) != shape) {
      refuse("residual ", describe(residual), " must broadcast to the output's shape ", shape);
    }
    return {{x.dtype, shape}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    lower_with_epilogue(builder, inputs, {}, outputs[0]);
  }

  bool takes_epilogue() const override { return true; }

  void lower_with_epilogue(Builder& builder, Values inputs, const runtime::Epilogue& epilogue,
                           const Value& output) const override {
    add_product(builder,
                {inputs[0], transposed(inputs[1]), inputs[2], param().activation, inputs[3]},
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
