#include <algorithm>
#include <string>

#include "core/types.h"
#include "ops/builtin.h"
#include "ops/sliding_window.h"
#include "runtime/copy_steps.h"

namespace atb {
BOOST_DESCRIBE_ENUM(WindowOp, kMax, kMean, kPaddedMean)
BOOST_DESCRIBE_STRUCT(WindowPoolParam, (), (op, window, strides, dilations, pads, padding, ceil))
}  // namespace atb

namespace atb::ops {
namespace {

/// Every tap takes time, so a window that is nearly all padding could take any amount of it.
void check_taps(const Value& x, const kernels::Window& window) {
  constexpr std::int64_t kAlwaysAllowed = 1 << 16;
  const std::int64_t most = std::max(8 * window.plane_size(), kAlwaysAllowed);
  std::int64_t left = most;
  for (const kernels::WindowAxis& axis : window.axes) left /= axis.taps;
  if (left == 0) {
    core::fail(ErrorCode::kLimitExceeded, "the window may have at most ", most, " elements over ",
               describe(x));
  }
}

class WindowPool final : public Builtin<WindowPoolParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const Value& x = inputs[0];
    if (!core::is_float(x.dtype) && param().op != WindowOp::kMax) {
      refuse("input ", describe(x), " is ", x.dtype, ", but ", op_name(), " needs a float type");
    }
    check_spatial(x);
    const kernels::Window window = window_of(x);
    check_taps(x, window);
    return {{x.dtype, windowed_shape(x, x.shape[1], window)}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& y = outputs[0];
    if (y.size() == 0) return;
    const kernels::WindowKernels& table = kernels::window_kernels(builder.isa());
    kernels::WindowKernel kernel = table.max;
    if (param().op == WindowOp::kMean) kernel = table.mean;
    if (param().op == WindowOp::kPaddedMean) kernel = table.padded_mean;
    const Value target = runtime::f32_target(builder, y);
    add_window_fold(builder, core::cat("window_", op_name(), "_f32"), kernel, window_of(inputs[0]),
                    as_planes(builder, inputs[0]), {}, target);
    runtime::store_f32_target(builder, target, y);
  }

 private:
  std::string op_name() const { return std::get<std::string>(Field<WindowOp>::get(param().op)); }

  kernels::Window window_of(const Value& x) const {
    const WindowPoolParam& p = param();
    return window_over(x, {p.window, p.strides, p.dilations, p.pads, p.padding, p.ceil});
  }
};

}  // namespace

void register_window_pool(Registry& registry) {
  std::vector<DataType> types = float_types();
  types.push_back(DataType::kU8);
  types.push_back(DataType::kI8);
  add_builtin<WindowPool>(
      registry,
      {.summary = "Takes the maximum or mean of a window that slides over 1 to 3 spatial axes.",
       .inputs = {{.name = "x", .data_types = std::move(types)}},
       .outputs = {{.name = "y"}}},
      Runs::kOnTheCpu);
}

}  // namespace atb::ops
