#include <algorithm>
#include <utility>

#include "core/types.h"
#include "graph/onnx/build.h"

namespace atb::graph::onnx {
namespace {

bool gives_bool(Op op) {
  return (op >= Op::kEqual && op <= Op::kNot) || op == Op::kIsNan || op == Op::kIsInf;
}

Size apply_to_sizes(Symbols& symbols, Op op, const Sizes& x) {
  if (op == Op::kMul) return symbols.times(x[0], x[1]);
  // A symbol may be 0, and 0 / 0 is not 1.
  if (op == Op::kDiv) return x[1].is_number() ? symbols.over(x[0], x[1]) : Size();
  if (op == Op::kAdd && (x[0].is(0) || x[1].is(0))) return x[0].is(0) ? x[1] : x[0];
  if (op == Op::kWhere) return x[0].is_number() ? x[x[0].is(0) ? 2 : 1] : Size();
  if (op != Op::kEqual || x[0].is_unknown() || x[1].is_unknown()) return {};
  if (x[0].is(x[1])) return 1;
  // Only a number can be negative.
  return x[0].differs(x[1]) || x[0].factor < 0 || x[1].factor < 0 ? Size(0) : Size();
}

std::optional<Sizes> entries_of(Op op, const Vars& inputs, const Sizes& shape) {
  if (shape.size() > 1 || (!shape.empty() && !shape[0].is_number())) return std::nullopt;
  const std::int64_t count = shape.empty() ? 1 : shape[0].factor;
  if (count > kMaxEntries) return std::nullopt;
  Sizes entries;
  for (std::size_t i = 0; std::cmp_less(i, count); ++i) {
    Sizes operands;
    for (const Var x : inputs) {
      if (!x || !x->entries) return std::nullopt;
      const Sizes& own = x->entries.value_or(Sizes());
      if (own.size() != 1 && std::ssize(own) != count) return std::nullopt;
      operands.push_back(own[own.size() == 1 ? 0 : i]);
    }
    entries.push_back(apply_to_sizes(inputs[0].net().symbols(), op, operands));
  }
  return entries;
}

// Whether it swaps the two axes of a matrix.
bool is_turned_matrix(Var x) {
  const auto* param = x.from<TransposeParam>();
  return param != nullptr && param->perm == Ints{1, 0};
}

}  // namespace

Kind kind_of(Var x) { return {x->dtype, x->shape}; }

Kind resized(Var x, std::size_t first) {
  Kind kind = kind_of(x);
  for (std::size_t axis = first; kind.shape && axis < kind.shape->size(); ++axis) {
    (*kind.shape)[axis] = {};
  }
  return kind;
}

Var scalar(Net& net, DataType dtype, double value) {
  if (dtype == DataType::kF32)
    return net.constant(Tensor::from<float>({static_cast<float>(value)}, {}));
  return cast(net.constant(Tensor::from<double>({value}, {})), dtype);
}

Var apply(Op op, const Vars& inputs) {
  if (op == Op::kMul && inputs[0] == inputs[1] && !inputs[0]->entries) {
    return apply(Op::kSquare, {inputs[0]});
  }
  Net& net = inputs[0].net();
  Kind kind{gives_bool(op) ? DataType::kBool : inputs[op == Op::kWhere ? 1 : 0]->dtype, Sizes()};
  for (const Var x : inputs) {
    if (!x || !kind.shape) continue;
    kind.shape =
        x->shape ? std::optional(net.symbols().broadcast(*kind.shape, x.shape())) : std::nullopt;
  }
  if (kind.shape) kind.entries = entries_of(op, inputs, *kind.shape);
  return net.add(ElementwiseParam{op}, inputs, kind);
}

Var apply(Op op, Var a, double b) { return apply(op, {a, scalar(a.net(), a.dtype(), b)}); }

Var cast(Var x, DataType to) {
  if (x->dtype == to) return x;
  Kind kind{to, x->shape};
  // TensorFlow computes shapes in i32.
  const auto fits = [&](Size size) {
    return to == DataType::kI64 || std::in_range<std::int32_t>(size.factor);
  };
  const std::optional<Sizes>& entries = x->entries;
  if ((to == DataType::kI64 || to == DataType::kI32) && entries &&
      std::ranges::all_of(*entries, fits))
    kind.entries = entries;
  return x.net().add(CastParam{to}, {x}, kind);
}

Var widened(Var x) { return x && core::is_float(x.dtype()) ? cast(x, DataType::kF32) : x; }

Var activate(Activation activation, Var x) {
  return x.net().add(ActivationParam{activation}, {x}, kind_of(x));
}

Var softmax(Var x, std::int64_t axis, bool log) {
  return x.net().add(SoftmaxParam{axis, log}, {x}, kind_of(x));
}

Var reduce(ReduceOp op, Var x, Var axes, bool keep_dims) {
  const bool finds = op == ReduceOp::kArgMax || op == ReduceOp::kArgMin;
  Kind kind{finds ? DataType::kI64 : x->dtype};
  ReduceParam param{.op = op, .keep_dims = keep_dims};
  const std::optional<Ints> listed = axes ? axes.integers() : Ints();
  if (!listed) {
    if (keep_dims) kind.shape = resized(x).shape;
    return x.net().add(param, {x, axes}, kind);
  }
  param.axes = *listed;
  if (x->shape) {
    std::vector<bool> gone(x.shape().size(), listed->empty());
    for (const std::int64_t axis : *listed) gone[x.axis(axis)] = true;
    kind.shape.emplace();
    for (std::size_t axis = 0; axis < gone.size(); ++axis) {
      if (!gone[axis] || keep_dims) kind.shape->push_back(gone[axis] ? Size(1) : x.shape()[axis]);
    }
  }
  return x.net().add(param, {x}, kind);
}

Var matmul(Var a, Var b) {
  Kind kind{a->dtype};
  if (a->shape && b->shape && a.rank() > 0 && b.rank() > 0) {
    const auto batch = [](Var x) {
      return std::span(x.shape()).first(
          static_cast<std::size_t>(std::max<std::int64_t>(x.rank() - 2, 0)));
    };
    kind.shape = a.net().symbols().broadcast(batch(a), batch(b));
    if (a.rank() > 1) kind.shape->push_back(a.size(-2));
    if (b.rank() > 1) kind.shape->push_back(b.size(-1));
  }
  // So a table that is also the output head stays one tensor.
  const bool turned = is_turned_matrix(b);
  return a.net().add(MatmulParam{.transpose_b = turned}, {a, turned ? b[0] : b}, kind);
}

Kind product_kind(Var x, Size columns, DataType dtype) {
  Kind kind{dtype, x->shape};
  if (kind.shape && !kind.shape->empty()) kind.shape->back() = columns;
  return kind;
}

}  // namespace atb::graph::onnx
