// The param struct of each inference operator. Pass one to make_operation, or put it in a node.
//
// In the comments, "x?" is an optional input, "float" is f32, f16 or bf16, "integer" is any integer
// type, and "index" is i32 or i64. A negative axis counts from the end. Broadcasting is NumPy's.
// Every input may be strided or empty. Floats compute in f32, and NaN is never swallowed.
// "offsets" is i32 [sequences + 1], rising from 0 to the number of tokens: sequence s is the rows
// from offsets[s] up to offsets[s + 1]. Without it, all the rows are one sequence.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "atb/data_type.h"

namespace atb {

enum class Activation : std::uint8_t {
  kNone,
  kRelu,       ///< max(x, 0)
  kGelu,       ///< x·(1 + erf(x/√2))/2
  kGeluTanh,   ///< x·(1 + tanh(√(2/π)·(x + 0.044715·x³)))/2
  kGeluQuick,  ///< x·sigmoid(1.702·x)
  kSilu,       ///< x·sigmoid(x)
  kSigmoid,    ///< 1/(1 + exp(−x))
  kTanh,
};

/// x (float) → y of the same type and shape.
struct ActivationParam {
  static constexpr std::string_view kType = "Activation";
  Activation activation = Activation::kRelu;
};

/// a [..., M, K], b [..., K, N] → y [..., M, N] of a's type. The leading axes broadcast.
/// A 1-D a is a row and a 1-D b is a column; that axis is dropped from y and is never transposed.
/// a and b are any two float types, or the same integer type, which wraps on overflow.
/// With transpose_b, b may come from pack_weight.
struct MatmulParam {
  static constexpr std::string_view kType = "Matmul";
  bool transpose_a = false;  ///< a is [..., K, M]
  bool transpose_b = false;  ///< b is [..., N, K]
};

/// y = activation(x·weightᵀ + bias) + residual
/// x [..., K], weight [N, K] (dense, packed or quantised), bias? [N], residual? (broadcasts to y)
/// → y [..., N] of x's type. Each is any float type.
struct LinearParam {
  static constexpr std::string_view kType = "Linear";
  Activation activation = Activation::kNone;
};

/// s = (x − x_zero_point)·(weight − weight_zero_point)ᵀ + bias, exactly, in i32.
/// Without a scale, y = s. With one, y = clamp(round(s·scale) + y_zero_point), where s and the
/// product are rounded to f32 and ties go to even; y has the type of y_zero_point, or else of x.
/// x [..., K], weight [N, K] (dense or packed), each u8 or i8; bias? [N] (i32);
/// x_zero_point? (x's type; broadcasts to [...]); weight_zero_point? (weight's type; [] or [N]);
/// scale? (f32; [] or [N]); y_zero_point? (u8 or i8; []) → y [..., N].
/// A K that could overflow is refused; up to 33,025 never does.
struct QuantizedLinearParam {
  static constexpr std::string_view kType = "QuantizedLinear";
  /// Bounds on a y that has a scale, within those of its type.
  std::optional<std::int64_t> min{};
  std::optional<std::int64_t> max{};
};

/// y = round(x / scale) + zero_point, with ties to even, saturating, and NaN as the zero point.
/// x (float), scale (float), zero_point? (of type `to` and scale's shape) → y of x's shape.
/// scale is one element for the whole tensor, or [size of `axis`]. With a block_size it has x's
/// shape, but ⌈size / block_size⌉ on `axis`.
struct QuantizeParam {
  static constexpr std::string_view kType = "Quantize";
  DataType to = DataType::kI8;  ///< u8, i8, u16 or i16.
  std::int64_t axis = -1;
  std::int64_t block_size = 0;
};

/// y = (x − zero_point)·scale, with the difference exact and then rounded to f32.
/// x (u8, i8, u16, i16 or i32), scale (float), zero_point? (of x's type) → y of scale's type and
/// x's shape. scale and zero_point are shaped as for Quantize.
struct DequantizeParam {
  static constexpr std::string_view kType = "Dequantize";
  std::int64_t axis = -1;
  std::int64_t block_size = 0;
};

enum class ElementwiseOp : std::uint8_t {
  // a, b: one float or integer type → that type. Integers wrap on overflow.
  kAdd,
  kSub,
  kMul,
  kDiv,  ///< Integers round towards zero, and give 0 when b is 0.
  kMod,  ///< Has the sign of b, as in Python. Integers give 0 when b is 0.
  kPow,  ///< For integers, a negative power gives 0 unless a is ±1.
  kMin,
  kMax,
  // a, b: one float, integer or bool type → bool.
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  // bool → bool. kNot has one input.
  kAnd,
  kOr,
  kXor,
  kNot,
  /// a: bool; b, c: one float, integer or bool type → b where a is true, otherwise c.
  kWhere,
  /// a, b?, c?: one float or integer type → min(max(a, b), c).
  kClip,
  // a: float or integer → that type.
  kNeg,
  kAbs,
  kSign,
  kSquare,
  // a: float → that type.
  kFloor,
  kCeil,
  kRound,  ///< Ties go to even.
  kReciprocal,
  kSqrt,
  kRsqrt,
  kExp,
  kLog,
  kSin,
  kCos,
  kTanh,
  kErf,
  // a: float → bool.
  kIsNan,
  kIsInf,
};

/// a, b?, c? (as many as the op takes; they broadcast) → y.
struct ElementwiseParam {
  static constexpr std::string_view kType = "Elementwise";
  ElementwiseOp op = ElementwiseOp::kAdd;
};

/// x (any type) → y of type `to`. To a float: nearest, ties to even. From a float to an integer:
/// towards zero, saturating, with NaN as 0. Between integers: wraps. To bool: x ≠ 0.
struct CastParam {
  static constexpr std::string_view kType = "Cast";
  DataType to = DataType::kF32;
};

enum class ReduceOp : std::uint8_t {
  kSum,     ///< Float or integer. 0 over no elements.
  kMean,    ///< Float, or integer rounding towards zero. NaN, or 0, over no elements.
  kMax,     ///< Float, integer or bool. −∞ or the type's lowest value over no elements.
  kMin,     ///< Float, integer or bool. +∞ or the type's highest value over no elements.
  kArgMax,  ///< The first greatest or first NaN, as an i64 row-major position among the reduced
            ///< axes. An error over no elements.
};

/// x → y of x's type (i64 for kArgMax), without the reduced axes.
struct ReduceParam {
  static constexpr std::string_view kType = "Reduce";
  ReduceOp op = ReduceOp::kSum;
  std::vector<std::int64_t> axes{};  ///< Empty means all.
  bool keep_dims = false;            ///< Keep the reduced axes, with size 1.
};

/// y = exp(x) / Σ exp(x) along `axis`, or its logarithm. x (float) → y of the same type and shape.
/// A row that is all −∞ gives zeros, or −∞ with `log`.
struct SoftmaxParam {
  static constexpr std::string_view kType = "Softmax";
  std::int64_t axis = -1;
  bool log = false;
};

/// s = x + residual;  y = (s − mean(s)) / √(variance(s) + epsilon) · weight + bias,
/// over the axes from `axis` to the last.
/// x, weight? and bias? (broadcast to those axes), residual? (x's shape), each any float type
/// → y, and with `output_sum` also s, of x's type and shape.
struct LayerNormParam {
  static constexpr std::string_view kType = "LayerNorm";
  float epsilon = 1e-5F;
  std::int64_t axis = -1;
  bool output_sum = false;
};

/// s = x + residual;  y = s / √(mean(s²) + epsilon) · weight, over the axes from `axis` to the
/// last. x, weight?, residual? → y, and with `output_sum` also s. Types and shapes as for
/// LayerNorm.
struct RmsNormParam {
  static constexpr std::string_view kType = "RmsNorm";
  float epsilon = 1e-6F;
  std::int64_t axis = -1;
  bool output_sum = false;
};

/// y = x / max(√Σx², epsilon) along `axis`. x (float) → y of the same type and shape.
struct L2NormalizeParam {
  static constexpr std::string_view kType = "L2Normalize";
  std::int64_t axis = -1;
  float epsilon = 1e-12F;
};

enum class PoolingMode : std::uint8_t { kMean, kFirst, kLast, kMax };

/// x [tokens, hidden] (float), offsets? → y [sequences, hidden]. An empty sequence gives zeros.
struct PoolingParam {
  static constexpr std::string_view kType = "Pooling";
  PoolingMode mode = PoolingMode::kMean;
};

/// y = softmax(scale·q·kᵀ + mask)·v, within each sequence and head.
/// q [tokens, heads, D], k [keys, kv_heads, D], v [keys, kv_heads, Dv] (each any float type),
/// offsets?, kv_offsets?, mask? → y [tokens, heads, Dv] of q's type.
/// Each of q, k and v may have its last two axes merged, as Linear leaves them; y follows q.
/// Query head h reads KV head h / (heads / kv_heads). kv_offsets divides the keys, and defaults to
/// offsets. mask is bool (true attends) or float (added). It broadcasts to [sequences, heads, Lq,
/// Lk] and is indexed by position within the sequence, so Lq and Lk are at least the longest
/// lengths. A query with nothing to attend to gives zeros.
struct AttentionParam {
  static constexpr std::string_view kType = "Attention";
  std::int64_t heads = 0;     ///< 0: from a 3-D q, or else 1.
  std::int64_t kv_heads = 0;  ///< 0: from k's shape and D.
  /// The last query sees every key, and each query before it sees one fewer.
  bool causal = false;
  std::optional<float> scale{};  ///< The default is 1/√D.
};

/// table (any type; a packed matrix if axis is 0), indices (index, any shape) → y, shaped as table
/// with `axis` replaced by the shape of indices. A negative index counts from the end.
struct GatherParam {
  static constexpr std::string_view kType = "Gather";
  std::int64_t axis = 0;
};

/// table[indices[i]] = rows[i], in the table's own memory.
/// table [R, ...] (any type; updated), indices [n] (index), rows [n, ...] → the same table.
/// A negative index counts from the end. Where an index repeats, its last row wins.
struct UpdateRowsParam {
  static constexpr std::string_view kType = "UpdateRows";
};

/// x (any type) → y, whose axis i is x's axis perm[i].
struct TransposeParam {
  static constexpr std::string_view kType = "Transpose";
  std::vector<std::int64_t> perm{};  ///< Empty reverses the axes.
};

/// x (any type), shape? (index [rank]; replaces the param) → y, with the same elements in order.
struct ReshapeParam {
  static constexpr std::string_view kType = "Reshape";
  /// One size may be −1, for what is left. 0 copies x's size on that axis, unless `allow_zero`.
  std::vector<std::int64_t> shape{};
  bool allow_zero = false;
};

/// x (any type), shape? (index [rank]; replaces the param) → y: x and shape broadcast together.
struct ExpandParam {
  static constexpr std::string_view kType = "Expand";
  std::vector<std::int64_t> shape{};
};

/// y = x[starts[i] : ends[i] : steps[i]] along each axes[i], clamped as in Python.
/// x (any type), starts?, ends?, axes?, steps? (index [n]; each replaces its param) → y.
struct SliceParam {
  static constexpr std::string_view kType = "Slice";
  std::vector<std::int64_t> starts{};
  std::vector<std::int64_t> ends{};
  std::vector<std::int64_t> axes{};   ///< Empty means 0, 1, ...
  std::vector<std::int64_t> steps{};  ///< Empty means ones. A step may be negative, but not 0.
};

/// One or more inputs of any one type, alike in shape except along `axis` → y.
struct ConcatParam {
  static constexpr std::string_view kType = "Concat";
  std::int64_t axis = 0;
};

/// x (any type), sizes? (index [parts]; replaces the param) → one output for each part.
struct SplitParam {
  static constexpr std::string_view kType = "Split";
  std::int64_t axis = 0;
  /// They add up to x's size on `axis`. Without sizes, each part has ⌈size / parts⌉ while that
  /// lasts.
  std::vector<std::int64_t> sizes{};
  std::int64_t parts = 0;  ///< 0: as many as there are `sizes`. At most 1,000,000.
};

}  // namespace atb
