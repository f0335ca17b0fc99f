// Adding nodes to a Net. Each function works out what is known of its result, and adds nothing
// where the node would change nothing. None changes a bit of any result.
#pragma once

#include <cstdint>
#include <optional>

#include "graph/onnx/net.h"

namespace atb::graph::onnx {

using Op = ElementwiseOp;

/// The type and shape, without the entries.
Kind kind_of(Var x);
/// x's type and rank, with unknown sizes from axis `first` on.
Kind resized(Var x, std::size_t first = 0);

// Arithmetic: build_math.cc

Var scalar(Net& net, DataType dtype, double value);
Var apply(Op op, const Vars& inputs);
/// With a constant of a's type.
Var apply(Op op, Var a, double b);
inline Var operator+(Var a, Var b) { return apply(Op::kAdd, {a, b}); }
inline Var operator-(Var a, Var b) { return apply(Op::kSub, {a, b}); }
inline Var operator*(Var a, Var b) { return apply(Op::kMul, {a, b}); }
inline Var operator/(Var a, Var b) { return apply(Op::kDiv, {a, b}); }
inline Var operator+(Var a, double b) { return apply(Op::kAdd, a, b); }
inline Var operator*(Var a, double b) { return b == 1 ? a : apply(Op::kMul, a, b); }
inline Var where(Var condition, Var a, Var b) { return apply(Op::kWhere, {condition, a, b}); }
Var cast(Var x, DataType to);
/// An f16 or bf16 x as f32, and any other as it is.
Var widened(Var x);
Var activate(Activation activation, Var x);
Var softmax(Var x, std::int64_t axis, bool log = false);
/// Without axes, or with an empty list, over all.
Var reduce(ReduceOp op, Var x, Var axes, bool keep_dims);
Var matmul(Var a, Var b);
/// x times a weight [N, K], for a Linear of any kind.
Kind product_kind(Var x, Size columns, DataType dtype);

// Views and moves: build_shapes.cc

/// An i64 constant list.
Var integers(Net& net, const Ints& values);
Var shape_of(Var x, std::int64_t start = 0, std::optional<std::int64_t> end = {});
/// The size of one axis, as a list.
Var size_of(Var x, std::int64_t axis);
Var transpose(Var x, Ints perm);
Var swap_axes(Var x, std::int64_t a, std::int64_t b);
/// One size may be unknown, for what is left.
Var reshape(Var x, Sizes shape);
Var reshape(Var x, Var shape, bool allow_zero = true);
Var squeeze(Var x, Var axes);
Var unsqueeze(Var x, Var axes);
inline Var unsqueeze(Var x, const Ints& axes) { return unsqueeze(x, integers(x.net(), axes)); }
Var expand(Var x, Var shape);
Var slice(Var x, Var starts, Var ends, Var axes, Var steps);
Var slice(Var x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step = 1);
Var concat(const Vars& parts, std::int64_t axis);
Var gather(Var table, Var indices, std::int64_t axis);
Var range(Var start, Var end, Var step);
/// 0, 1, ... as i64, up to a `count` with one element.
Var iota(Var count);
Var pad(Var x, Var pads, Var value, Var axes, PadMode mode);

// Layers: build_layers.cc

/// x [B, L, heads, D] rotated by cos and sin, which broadcast to [B, L, R / 2].
Var rope(Var x, Var cos, Var sin, bool interleaved);
/// The longest sum that QuantizedLinear takes whatever its zero points.
inline constexpr std::int64_t kMaxExactDepth = 33'025;
/// (a − a_zero)·(b − b_zero) in i32, for a matrix b of bytes. a_zero broadcasts to a's rows.
Var integer_product(Var a, Var a_zero, Var b, Var b_zero);

}  // namespace atb::graph::onnx
