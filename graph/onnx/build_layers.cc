#include "graph/onnx/build.h"

namespace atb::graph::onnx {

Var rope(Var x, Var cos, Var sin, bool interleaved) {
  Net& net = x.net();
  const Sizes& shape = x.shape();
  const Size tokens = net.symbols().times(shape[0], shape[1]);
  const Var halves = concat({cos, sin}, -1);
  const Var rows = expand(halves, net.list({shape[0], shape[1], 1}));
  const Var table = reshape(rows, Sizes{tokens, halves.size(-1)});
  const Var heads = reshape(x, Sizes{tokens, shape[2], shape[3]});
  return reshape(net.add(RopeParam{.interleaved = interleaved}, {heads, table}, kind_of(heads)),
                 shape);
}

Var integer_product(Var a, Var a_zero, Var b, Var b_zero) {
  return a.net().add(QuantizedLinearParam{}, {a, swap_axes(b, 0, 1), {}, a_zero, b_zero},
                     product_kind(a, b.size(1), DataType::kI32));
}

}  // namespace atb::graph::onnx
