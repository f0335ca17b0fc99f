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
#include <string>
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

/// y = activation(x·gateᵀ + gate's bias) · (x·upᵀ + up's bias), as one GEMM: SwiGLU with kSilu, and
/// GeGLU with a GELU.
/// x [..., K], weight [2·N, K] (the rows of gate, then those of up; dense, packed or quantised),
/// bias? [2·N] → y [..., N] of x's type. Each is any float type.
struct GatedLinearParam {
  static constexpr std::string_view kType = "GatedLinear";
  Activation activation = Activation::kSilu;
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

/// How a sliding window's input is padded.
enum class Padding : std::uint8_t {
  kExplicit,   ///< By `pads`.
  kSameUpper,  ///< So that y has ⌈size / stride⌉ on each axis; an odd element goes at the end.
  kSameLower,  ///< The same, but it goes at the start.
};

/// A convolution, without flipping the weight, over 1 to 3 spatial axes padded with zeros.
/// x [N, C, ...], weight [M, C / groups, ...], bias? [M], each any float type → y [N, M, ...] of
/// x's type.
struct ConvParam {
  static constexpr std::string_view kType = "Conv";
  std::vector<std::int64_t> strides{};    ///< Empty means ones.
  std::vector<std::int64_t> dilations{};  ///< Empty means ones.
  /// Before each spatial axis, and then after each. Empty means zeros.
  std::vector<std::int64_t> pads{};
  Padding padding = Padding::kExplicit;
  std::int64_t groups = 1;
};

enum class WindowOp : std::uint8_t {
  kMax,         ///< Float, u8 or i8.
  kMean,        ///< Float. Of the elements that are not padding.
  kPaddedMean,  ///< Float. Padding counts as zeros.
};

/// Pools a window that slides over 1 to 3 spatial axes. x [N, C, ...] → y [N, C, ...] of x's type.
/// A window that is all padding gives the lowest value, or for kMean NaN. It has at most 65,536
/// elements, or 8 times as many as a channel of x.
struct WindowPoolParam {
  static constexpr std::string_view kType = "WindowPool";
  WindowOp op = WindowOp::kMax;
  std::vector<std::int64_t> window{};     ///< Its size on each spatial axis.
  std::vector<std::int64_t> strides{};    ///< As for Conv.
  std::vector<std::int64_t> dilations{};  ///< As for Conv.
  std::vector<std::int64_t> pads{};       ///< As for Conv.
  Padding padding = Padding::kExplicit;
  /// Keep a last window that reaches past the padding, if it starts before the end of x.
  bool ceil = false;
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
  kSum,      ///< Float or integer. 0 over no elements.
  kMean,     ///< Float, or integer rounding towards zero. NaN, or 0, over no elements.
  kMax,      ///< Float, integer or bool. −∞ or the type's lowest value over no elements.
  kMin,      ///< Float, integer or bool. +∞ or the type's highest value over no elements.
  kArgMax,   ///< The first greatest or first NaN, as an i64 row-major position among the reduced
             ///< axes. An error over no elements.
  kArgMin,   ///< The same for the least.
  kProduct,  ///< Float or integer. 1 over no elements.
};

/// x, axes? (index [n]; replaces the param) → y of x's type (i64 for kArgMax and kArgMin), without
/// the reduced axes.
struct ReduceParam {
  static constexpr std::string_view kType = "Reduce";
  ReduceOp op = ReduceOp::kSum;
  std::vector<std::int64_t> axes{};  ///< Empty means all.
  bool keep_dims = false;            ///< Keep the reduced axes, with size 1.
};

/// Running sums along an axis. x (float or integer), axis? (index; one element; replaces the param)
/// → y of x's type and shape.
struct CumSumParam {
  static constexpr std::string_view kType = "CumSum";
  std::int64_t axis = -1;
  bool exclusive = false;  ///< Each sum leaves out its own element.
  bool reverse = false;    ///< From the end of the axis.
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
/// For a padded batch, q, k, v and y all have [sequences] as a fourth, leading axis, and there are
/// no offsets. Where one of q, k and v has a single sequence, it serves for all.
struct AttentionParam {
  static constexpr std::string_view kType = "Attention";
  std::int64_t heads = 0;     ///< 0: from a 3-D q, or else 1.
  std::int64_t kv_heads = 0;  ///< 0: from k's shape and D.
  /// The last query sees every key, and each query before it sees one fewer.
  bool causal = false;
  std::optional<float> scale{};  ///< The default is 1/√D.
  /// From dsl::hook: each score's new value, before the mask. A key's position counts from the
  /// start of its sequence, and the last query has the last key's.
  std::string score_hook{};
  /// From dsl::hook: true to attend. The keys that it hides are still read, so must be finite.
  std::string mask_hook{};
};

/// How a model's frequencies f = base^(−2·i / size) are lowered for a longer context.
enum class RopeScaling : std::uint8_t {
  kNone,
  kLinear,  ///< All are divided by `factor`.
  /// Those that turn fewer than `low_turns` times in `original_length` positions are divided by
  /// `factor`, those that turn more than `high_turns` times are kept, and those between are blended
  /// linearly in their turns.
  kLlama3,
  /// The same, but blended linearly in i, and the table is multiplied by `amplitude`.
  kYarn,
};

/// positions [n] (index) → table [n, size] (f32): the cosines of position·f for each of the
/// size / 2 frequencies, and then the sines. Each frequency and angle is rounded to f32, as it was
/// when the models were trained.
struct RopeTableParam {
  static constexpr std::string_view kType = "RopeTable";
  std::int64_t size = 64;  ///< Even, and at most 65,536.
  float base = 10000;
  RopeScaling scaling = RopeScaling::kNone;
  float factor = 1;
  std::int64_t original_length = 0;
  float low_turns = 1;                ///< Llama 3's low_freq_factor, and YaRN's beta_slow.
  std::optional<float> high_turns{};  ///< high_freq_factor, by default 4; beta_fast, by default 32.
  std::optional<float> amplitude{};   ///< For YaRN, by default 1 + ln(factor) / 10; otherwise 1.
  bool truncate = true;               ///< YaRN's blend starts and ends at a whole i.
};

/// Rotates pairs among the first R elements of each head, and copies the rest:
/// (a, b) → (a·cos − b·sin, b·cos + a·sin). Pair i is elements i and i + R / 2.
/// x [tokens, heads, D] or [tokens, heads·D] (float), table [rows, R] (float; as RopeTable gives),
/// positions? [tokens] (index; a negative one counts from the end) → y of x's type and shape.
/// Token t uses row positions[t] of the table, or without positions row t.
struct RopeParam {
  static constexpr std::string_view kType = "Rope";
  std::int64_t heads = 0;    ///< 0: from a 3-D x, or else 1.
  bool interleaved = false;  ///< Pair i is elements 2·i and 2·i + 1.
};

/// Stores the keys and values of new tokens, which are the last of their sequences.
/// cache (f32, f16, bf16 or i8; shaped by kv_cache_shape; updated), k and v [tokens, kv_heads, D]
/// or [tokens, kv_heads·D] (float), page_table [sequences, width] (i32), lengths [sequences] (i32),
/// offsets? → the same cache.
/// lengths counts the new tokens too. Position p of sequence s lies in page
/// page_table[s, p / page_tokens]; entries that are not needed may hold anything. An i8 cache has a
/// scale for each key and each value of each head.
struct CacheWriteParam {
  static constexpr std::string_view kType = "CacheWrite";
};

/// Causal attention of new tokens, after CacheWrite, to all that their sequences have cached.
/// q [tokens, heads, D] or [tokens, heads·D] (float), cache, page_table, lengths, offsets? (all as
/// for CacheWrite), slopes? [heads] (float) → y of q's type and shape.
/// Query head h reads KV head h / (heads / kv_heads). A score is scale·q·k, then capped, and then
/// for ALiBi less slopes[h] times the distance to the key. Slots that no query sees may hold
/// anything. A token's bits do not depend on the pages, or on which tokens share its call.
struct PagedAttentionParam {
  static constexpr std::string_view kType = "PagedAttention";
  std::int64_t heads = 0;           ///< 0: from a 3-D q, or else as many as the cache has.
  std::optional<float> scale{};     ///< The default is 1/√D.
  std::int64_t window = 0;          ///< A query sees this many keys, its own included. 0 means all.
  std::optional<float> soft_cap{};  ///< A score s becomes soft_cap·tanh(s / soft_cap).
  std::string score_hook{};         ///< As for Attention. It comes after the cap and ALiBi.
  std::string mask_hook{};          ///< As for Attention.
};

/// The k greatest elements along `axis`, greatest first. Of equal ones the earlier comes first, and
/// NaN is greater than any number.
/// x (float), k? (index [1]; replaces the param) → values of x's type and indices (i64), each
/// shaped as x with k on `axis`. That axis has fewer than 2^32 elements.
struct TopKParam {
  static constexpr std::string_view kType = "TopK";
  std::int64_t k = 1;
  std::int64_t axis = -1;
  bool smallest = false;  ///< The least instead, least first.
};

/// Draws a token for each row of logits, with that row's own settings.
/// logits [n, V] (float; V from 1 to 2^24), temperature?, top_k?, top_p?, min_p?,
/// repetition_penalty?, seed?, draw? (each [] or [n]), history? [n, H] → ids [n] (i32).
/// The logit of each token in the row's history, up to the first negative one, is divided by
/// repetition_penalty, or multiplied if it is negative. A temperature of 0 then picks the first
/// greatest. Any other divides the logits, and three filters keep in turn: the top_k likeliest (0
/// means all), the fewest likeliest of those that have top_p of their mass, and those with at least
/// min_p times the greatest probability. An absent setting does nothing, and seed and draw are 0.
/// The id depends only on the row, its settings, and seed and draw: count the draws of a request.
/// A row with a NaN, or with nothing but −∞, gives −1.
struct SampleParam {
  static constexpr std::string_view kType = "Sample";
};

/// table (any type; a packed matrix if axis is 0), indices (index, any shape) → y, shaped as table
/// with `axis` replaced by the shape of indices. A negative index counts from the end.
struct GatherParam {
  static constexpr std::string_view kType = "Gather";
  std::int64_t axis = 0;
};

/// y[i, j, ...] = x[i, indices[i, j, ...], ...], shown for an axis of 1.
/// x (any type), indices (index; x's rank, and on the other axes no larger) → y of x's type and the
/// shape of indices. A negative index counts from the end.
struct GatherElementsParam {
  static constexpr std::string_view kType = "GatherElements";
  std::int64_t axis = 0;
};

/// y[b, i, ...] = x[b, indices[b, i, 0], ..., indices[b, i, n − 1], ...], where b stands for
/// `batch_axes` leading axes and i for any number.
/// x (any type), indices (index) → y of x's type. A negative index counts from the end.
struct GatherNdParam {
  static constexpr std::string_view kType = "GatherNd";
  std::int64_t batch_axes = 0;
};

/// y = x, and then y[indices[i, 0], ..., indices[i, n − 1], ...] = updates[i, ...], where i stands
/// for any number of axes. x (any type), indices (index), updates (x's type) → y of x's type and
/// shape. A negative index counts from the end. Where an index repeats, its last update wins.
struct ScatterNdParam {
  static constexpr std::string_view kType = "ScatterNd";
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

/// x (any type), axes? (index [n]; replaces the param) → y, without those axes, each of size 1.
struct SqueezeParam {
  static constexpr std::string_view kType = "Squeeze";
  std::vector<std::int64_t> axes{};  ///< Empty means all of size 1; an empty input means none.
};

/// x (any type), axes? (index [n]; replaces the param) → y, which has a size of 1 on those axes.
struct UnsqueezeParam {
  static constexpr std::string_view kType = "Unsqueeze";
  std::vector<std::int64_t> axes{};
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

enum class PadMode : std::uint8_t {
  kConstant,  ///< With `value`, or else zeros.
  kReflect,   ///< Mirrored about the outermost element.
  kEdge,      ///< With the outermost element.
  kWrap,      ///< With the other end of the axis.
};

/// x (any type), pads? (index [2·n]), value? (x's type; one element), axes? (index [n]) → y.
/// The inputs pads and axes replace their params.
struct PadParam {
  static constexpr std::string_view kType = "Pad";
  /// Before each of `axes`, and then after each. A negative one removes elements. Empty means none.
  std::vector<std::int64_t> pads{};
  std::vector<std::int64_t> axes{};  ///< Empty means all.
  PadMode mode = PadMode::kConstant;
};

/// y[i] = start + i·step, for as long as that is short of `end`.
/// start, end, step (f32, i16, i32 or i64; one type; one element each) → y [n] of that type.
struct RangeParam {
  static constexpr std::string_view kType = "Range";
};

/// x (any type) → y [n] (i64): x's sizes from axis `start` up to `end`, clamped as in Python.
/// A graph works it out in `setup`, with the arithmetic that follows it.
struct ShapeParam {
  static constexpr std::string_view kType = "Shape";
  std::int64_t start = 0;
  std::optional<std::int64_t> end{};  ///< The default is x's rank.
};

/// x → nothing. `setup` refuses an x of another type or shape. On a graph's input, it declares what
/// that input takes, which shows in the graph's info().
struct ExpectParam {
  static constexpr std::string_view kType = "Expect";
  DataType dtype = DataType::kF32;
  /// As in "[batch, 3, 224, 224]", where a name or "?" stands for any size. Empty means any shape.
  std::string shape{};
};

}  // namespace atb
