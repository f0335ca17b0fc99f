#include "ops/device/quantize.h"

#include "core/fail.h"
#include "core/types.h"
#include "ops/device/scalars.h"

namespace atb::ops::device {

void add_scaling(Builder& builder, const ScalingProblem& problem) {
  const Value& x = problem.x;
  const bool quantizes = core::is_float(x.dtype);
  DeviceStep step(
      builder, core::cat(quantizes ? "quantize_" : "dequantize_", x.dtype, "_", problem.y.dtype));
  step.read("x", x).read("scale", problem.scale).read("zero_point", problem.zero_point);
  step.write("y", problem.y).integer("count", x.size());
  step.integer("rows", problem.rows).integer("cols", problem.cols);
  step.integer("block_rows", problem.grid.rows).integer("block_cols", problem.grid.cols);
  step.integer("row_stride", problem.grid.row_stride).integer("stride", problem.scale_stride);
  step.add([&](Form& k) {
    for_items(k, k.integer("count"), [&](const Scalar& i) {
      const Scalar row = k.let(i / k.integer("cols"), "row");
      const Scalar matrix = k.let(row / k.integer("rows"), "matrix");
      const Scalar at = k.let(matrix * k.integer("stride") +
                              (row - matrix * k.integer("rows")) / k.integer("block_rows") *
                                  k.integer("row_stride") +
                              (i - row * k.integer("cols")) / k.integer("block_cols"));
      const Scalar zero = k.has("zero_point") ? Scalar(k["zero_point"](at)) : Scalar(0);
      if (quantizes) {
        const Scalar steps = dsl::call("round", {k["x"](i) / k["scale"](at)});
        k["y"](i) = select(dsl::call("is_nan", {steps}), 0, steps) + zero;
      } else {
        k["y"](i) = (k["x"](i) - zero) * k["scale"](at);
      }
    });
  });
}

}  // namespace atb::ops::device
