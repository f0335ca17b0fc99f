// Rewrites around products by a constant matrix.

#include "core/types.h"
#include "graph/onnx/rewrites/rewrites.h"

namespace atb::graph::onnx {
namespace {

// x·weight + bias, with a constant matrix and perhaps a constant row.
struct Projection {
  Var product{};
  Var bias{};

  Var x() const { return product[0]; }
  bool is_turned() const { return product.from<MatmulParam>()->transpose_b; }
  Size columns() const { return product[1].size(is_turned() ? 0 : 1); }
  // [N, K]
  Var rows() const { return is_turned() ? product[1] : swap_axes(product[1], 0, 1); }
};

bool is_by_matrix(Var product) {
  return product.from<MatmulParam>() != nullptr && product[1]->is_fixed && product[1]->shape &&
         product[1].rank() == 2;
}

std::optional<Projection> projection_of(Var y) {
  if (is_by_matrix(y)) return Projection{y};
  if (!y.is(Op::kAdd)) return std::nullopt;
  const Projection found = is_by_matrix(y[0]) ? Projection{y[0], y[1]} : Projection{y[1], y[0]};
  if (!is_by_matrix(found.product) || !found.bias->is_fixed ||
      found.bias->shape != Sizes{found.columns()})
    return std::nullopt;
  return found;
}

bool is_single(Var x) { return !x || (x->shape && x.net().symbols().product(x.shape()).is(1)); }

}  // namespace

void unflatten_gemm(Var reshaped) {
  if (reshaped.from<ReshapeParam>() == nullptr || !reshaped->shape || reshaped.rank() < 2) return;
  const std::optional<Projection> gemm = projection_of(reshaped[0]);
  if (!gemm || reshaped[0]->readers != 1 || gemm->product->readers != 1 ||
      !reshaped.size(-1).is(gemm->columns()))
    return;
  const Var rows = gemm->x();
  if (!rows->shape || rows.rank() != 2 || !rows.size(1).is_number() || has_own_size(reshaped))
    return;
  Net& net = reshaped.net();
  Sizes shape = reshaped.shape();
  shape.back() = rows.size(1);
  net.begin(gemm->product->writer->name, reshaped->writer->position);
  const Var x = reshape(rows, shape);
  Var y = net.add(gemm->product->writer->operation, {x, gemm->product[1]},
                  {product_kind(x, gemm->columns(), x->dtype)})[0];
  if (gemm->bias) y = y + gemm->bias;
  Net::replace(reshaped, y);
}

void keep_integers(Var product) {
  if (product.from<MatmulParam>() == nullptr) return;
  const Var a = product[0];
  const Var b = product[1];
  const auto* of_a = a.from<DequantizeParam>();
  const auto* of_b = b.from<DequantizeParam>();
  if (of_a == nullptr || of_b == nullptr) return;
  const Match match("an integer GEMM", product);
  const bool turned = product.from<MatmulParam>()->transpose_b;
  const auto fits = [&] {
    if (!core::is_byte(a[0]->dtype) || !core::is_byte(b[0]->dtype))
      return match.miss("its operands are not both of bytes");
    if (!b->shape || b.rank() != 2) return match.miss(b.quoted(), " is not a matrix");
    const Size depth = b.size(turned ? 1 : 0);
    if (!depth.is_number() || depth.factor > kMaxExactDepth)
      return match.miss("its sums might overflow");
    if (!is_single(a[1])) return match.miss(a.quoted(), " has more than one scale");
    if (!is_single(b[1]) && (of_b->block_size != 0 || b.axis(of_b->axis) != (turned ? 0 : 1))) {
      return match.miss("the scales of ", b.quoted(), " vary along the axis that is summed");
    }
    return true;
  };
  if (!fits() || !match.begin(product)) return;
  const auto flat = [](Var x) { return x && is_single(x) ? reshape(x, Sizes()) : x; };
  const Var sums =
      integer_product(a[0], flat(a[2]), turned ? swap_axes(b[0], 0, 1) : b[0], flat(b[2]));
  Net::replace(product,
               cast(cast(sums, DataType::kF32) * (widened(flat(a[1])) * widened(flat(b[1]))),
                    product->dtype));
}

void recover_gated_linear(Var product) {
  if (!product.is(Op::kMul)) return;
  const Var gated = product[0].from<ActivationParam>() != nullptr ? product[0] : product[1];
  const auto* param = gated.from<ActivationParam>();
  if (param == nullptr) return;
  const Var other = other_operand(product, Op::kMul, gated);
  const std::optional<Projection> gate = projection_of(gated[0]);
  const std::optional<Projection> up = projection_of(other);
  if (!gate || !up) return;
  Match match("GatedLinear", product);
  for (const Var inner : {gated, gated[0], gate->product, other, up->product}) match.take(inner);
  const auto fits = [&] {
    if (gate->x() != up->x()) return match.miss("its two products have different inputs");
    if (!gate->columns().is(up->columns()))
      return match.miss("its two weights have different shapes");
    return true;
  };
  if (!fits() || !match.begin(product)) return;

  Net& net = product.net();
  Var bias;
  if (gate->bias || up->bias) {
    const Var given = gate->bias ? gate->bias : up->bias;
    const auto or_zeros = [&](Var own) {
      return own ? own : expand(scalar(net, given.dtype(), 0), shape_of(given));
    };
    bias = concat({or_zeros(gate->bias), or_zeros(up->bias)}, 0);
  }
  const Var x = gate->x();
  Net::replace(product, net.add(GatedLinearParam{param->activation},
                                {x, concat({gate->rows(), up->rows()}, 0), bias},
                                product_kind(x, gate->columns(), x->dtype)));
}

}  // namespace atb::graph::onnx
