// Quantisation, and products of quantised tensors.
#include <algorithm>

#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

Var quantize(Var x, Var scale, Var zero, const QuantizeParam& param) {
  return x.net().add(param, {x, scale, zero ? reshape(zero, shape_of(scale)) : zero},
                     {param.to, x->shape});
}

Var dequantize(Var x, Var scale, Var zero, const DequantizeParam& param) {
  return x.net().add(param, {x, scale, zero ? reshape(zero, shape_of(scale)) : zero},
                     {scale->dtype, x->shape});
}

Results quantize_linear(SourceNode& n) {
  n.ignore({"saturate"});  // It is about 8-bit floats alone.
  const Var zero = n.optional(2);
  const std::int64_t asked = n.integer("output_dtype", 0);
  const DataType type = zero ? zero.dtype() : asked != 0 ? data_type_of(asked) : DataType::kU8;
  const QuantizeParam param{type, n.integer("axis", 1), n.integer("block_size", 0)};
  const std::int64_t precision = n.integer("precision", 0);
  if (precision != 0 && data_type_of(precision) != DataType::kF32)
    unsupported("a precision other than f32");
  return quantize(n[0].dtype() == DataType::kI32 ? cast(n[0], DataType::kF32) : n[0], n[1], zero,
                  param);
}

Results dequantize_linear(SourceNode& n) {
  const std::int64_t asked = n.integer("output_dtype", 0);
  const DataType type = asked != 0 ? data_type_of(asked) : n[1].dtype();
  const DequantizeParam param{n.integer("axis", 1), n.integer("block_size", 0)};
  return cast(dequantize(n[0], type == n[1].dtype() ? n[1] : widened(n[1]), n.optional(2), param),
              type);
}

Results dynamic_quantize(SourceNode& n) {
  const Var x = n[0];
  const Var least = apply(Op::kMin, reduce(ReduceOp::kMin, x, {}, false), 0);
  const Var spread = apply(Op::kMax, reduce(ReduceOp::kMax, x, {}, false), 0) - least;
  const Var one = scalar(n.net(), x.dtype(), 1);
  const Var scale = where(apply(Op::kEqual, spread, 0), one, apply(Op::kDiv, spread, 255));
  const Var zero = cast(apply(Op::kRound, {apply(Op::kNeg, {least}) / scale}), DataType::kU8);
  return Vars{quantize(x, scale, zero, {.to = DataType::kU8}), scale, zero};
}

// A scale or zero point of a's rows, shaped to broadcast to a.
Var down_rows(Var factor) {
  return factor && factor.rank() == 1 && !factor.size(0).is(1) ? unsqueeze(factor, Ints{1})
                                                               : factor;
}

Var exact_product(Var a, Var a_zero, Var b, Var b_zero) {
  if (b.rank() == 2 && b.size(0).factor <= kMaxExactDepth && (!b_zero || b_zero.rank() <= 1) &&
      (!a_zero || a_zero.rank() <= 1)) {
    const bool is_single = a_zero && a_zero.rank() == 1 && a_zero.size(0).is(1);
    return integer_product(a, is_single ? reshape(a_zero, Sizes()) : a_zero, b, b_zero);
  }
  const auto centred = [](Var x, Var zero) {
    return zero ? cast(x, DataType::kI32) - cast(zero, DataType::kI32) : cast(x, DataType::kI32);
  };
  return matmul(centred(a, down_rows(a_zero)), centred(b, b_zero));
}

Results linear_matmul(SourceNode& n) {
  const Var sums = cast(exact_product(n[0], n[2], n[3], n[5]), DataType::kF32);
  const Var scale = down_rows(widened(n[1])) * widened(n[4]) / down_rows(widened(n[6]));
  // The cast saturates.
  return cast(apply(Op::kRound, {sums * scale}) + cast(down_rows(n[7]), DataType::kF32),
              n[7].dtype());
}

// Each row's numbers of `bits` bits, lowest first, as a u8 [rows, columns].
Var unpacked(Var packed, std::int64_t rows, std::int64_t columns, std::int64_t bits) {
  const Tensor& stored = packed->constant;
  if (!stored.defined() || stored.dtype() != DataType::kU8)
    unsupported(packed.quoted(), ", which is not a constant of u8,");
  const std::int64_t row_bytes = stored.size() / rows;
  if (stored.size() % rows != 0 || row_bytes * 8 / bits < columns) {
    core::refuse(packed.quoted(), " ", stored.shape(), " must hold ", rows, " rows of ", columns,
                 " numbers of ", bits, " bits");
  }
  const Tensor result = Tensor::empty(DataType::kU8, {rows, columns});
  auto* to = result.data<std::uint8_t>();
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::uint8_t* const from = stored.data<const std::uint8_t>() + row * row_bytes;
    for (std::int64_t bit = 0; bit < columns * bits; bit += bits) {
      *to++ = static_cast<std::uint8_t>(from[bit / 8] >> (bit % 8) & ((1 << bits) - 1));
    }
  }
  return packed.net().constant(result);
}

// The activations are floats, and this weight's scales and zero points fit none of atb's quantised
// layouts. So it is widened once, which keeps the model's own precision.
Results block_matmul(SourceNode& n) {
  n.ignore({"accuracy_level"});  // The least precision that the model accepts.
  const auto depth = n.required<std::int64_t>("K");
  const auto rows = n.required<std::int64_t>("N");
  const auto block = n.required<std::int64_t>("block_size");
  const std::int64_t bits = n.integer("bits", 4);
  if (bits != 2 && bits != 4 && bits != 8) unsupported("bits = ", bits);
  if (depth < 1 || rows < 1 || block < 1) core::refuse("K, N and block_size must be 1 or more");
  const Var numbers = unpacked(n[1], rows, depth, bits);
  const Sizes blocks{rows, (depth - 1) / block + 1};
  const Var scales = reshape(n[2], blocks);
  const DequantizeParam param{.axis = 1, .block_size = block};
  Var zeros = n.optional(3);
  if (zeros) {
    zeros = unpacked(zeros, rows, blocks[1].factor, bits);
  } else {
    const Tensor middles = Tensor::empty(DataType::kU8, {rows, blocks[1].factor});
    std::ranges::fill(middles.values<std::uint8_t>(), static_cast<std::uint8_t>(1 << (bits - 1)));
    zeros = n.net().constant(middles);
  }
  const Var weight = dequantize(numbers, scales, zeros, param);
  n.net().note(
      core::cat("held as ", scales.dtype(), ": ", n[1].quoted(), ": its ", bits,
                "-bit blocks are not atb's; ask for int4 or int8 weights to quantise it again"));
  const Var product = matmul(n[0], swap_axes(weight, 0, 1));
  const Var bias = n.optional(5);
  return bias ? product + bias : product;
}

}  // namespace

void add_quantized_converters(Converters& table) {
  table["QuantizeLinear"] = quantize_linear;
  table["DequantizeLinear"] = dequantize_linear;
  table["DynamicQuantizeLinear"] = dynamic_quantize;
  table["MatMulInteger"] = [](SourceNode& n) {
    return exact_product(n[0], n.optional(2), n[1], n.optional(3));
  };
  table["QLinearMatMul"] = linear_matmul;
  table["com.microsoft.MatMulNBits"] = block_matmul;
}

}  // namespace atb::graph::onnx
