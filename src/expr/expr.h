// The expression IR: what an elementwise operator, a fused chain or a GEMM's epilogue computes for
// one element, and with reductions and products, a whole formula. It has no shapes, and gets its
// types from its inputs, so it is built once and serves every call.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "atb/data_type.h"

namespace atb::expr {

/// The most inputs and nodes that a Program takes. Fusion stops short of them.
inline constexpr std::size_t kMaxInputs = 16;
inline constexpr std::size_t kMaxNodes = 128;

/// Those that ElementwiseOp and Activation have mean the same here, and take the same types.
enum class Op : std::uint8_t {
  kInput,
  kConstant,
  kCast,
  /// f16 and bf16 values are carried in f32. This rounds one to its own type, as storing it would,
  /// so that a fused chain gives the bits that its operators give one by one.
  kNarrow,
  // clang-format off
  kAdd, kSub, kMul, kDiv, kMod, kPow, kMin, kMax,
  kEqual, kNotEqual, kLess, kLessEqual, kGreater, kGreaterEqual,
  kAnd, kOr, kXor, kNot, kWhere, kClip,
  kNeg, kAbs, kSign, kSquare,
  kFloor, kCeil, kRound, kReciprocal, kSqrt, kRsqrt, kExp, kLog, kSin, kCos, kTanh, kErf,
  kIsNan, kIsInf,
  kRelu, kGelu, kGeluTanh, kGeluQuick, kSilu, kSigmoid,
  kFloorDiv,
  // clang-format on

  // The text form lacks the rest.
  kExpNonpositive,  ///< exp, at half the cost, of what is known to be at most 0 or NaN.
  kLike,            ///< The f32 first argument, unrounded, as the float type of the second.
  kBroadcast,       ///< The first argument, repeated to the shape that both broadcast to.

  // These read many elements, so no Program takes them.
  kSumOf,
  kMeanOf,
  kMaxOf,
  kMinOf,
  kMatmul,
};

constexpr bool has_text_form(Op op) { return op < Op::kExpNonpositive; }
constexpr bool is_elementwise(Op op) { return op < Op::kSumOf; }
constexpr bool is_reduction(Op op) { return !is_elementwise(op) && op != Op::kMatmul; }

/// "add", "gelu_tanh"
std::string_view to_string(Op op);
std::size_t arity(Op op);

/// A node's position in its expression.
using Id = std::int32_t;

struct Node {
  Op op = Op::kInput;
  std::array<Id, 3> args{};       ///< The first arity(op) are earlier nodes.
  std::int32_t input = 0;         ///< Of kInput.
  DataType to = DataType::kNone;  ///< Of kCast, and of a kConstant with a type of its own.
  Id like = 0;                    ///< The earlier node whose type any other kConstant has.
  double value = 0;               ///< Of kConstant.
  std::uint16_t axes = 0;         ///< Of a reduction: bit a + 8 for axis a, or none for all axes.
  bool keep_dims = false;         ///< Of a reduction.
  bool transpose_b = false;       ///< Of kMatmul.

  friend bool operator==(const Node&, const Node&) = default;
};

/// A list of nodes in order of evaluation. The last is the result.
class Expr {
 public:
  /// op(input 0, input 1, ...)
  static Expr of(Op op);

  Id append(const Node& node);
  Id input(std::size_t index);
  Id apply(Op op, std::initializer_list<Id> args);
  Id cast(Id arg, DataType to);
  /// A number of a given type, or of whatever type an earlier node turns out to have. As f16 or
  /// bf16 it keeps the precision of f32; as an integer or bool it must be exact.
  Id constant(double value, DataType type);
  Id constant_like(double value, Id like);
  /// Appends `other` with inputs[i] in place of its input i, and returns its result, which is then
  /// the last node unless `other` is a bare input.
  Id splice(const Expr& other, std::span<const Id> inputs);

  std::span<const Node> nodes() const { return nodes_; }
  const Node& operator[](Id id) const { return nodes_[static_cast<std::size_t>(id)]; }
  Id size() const { return static_cast<Id>(nodes_.size()); }
  Id result() const { return size() - 1; }
  /// One more than the highest input that is read.
  std::size_t input_count() const;

  friend bool operator==(const Expr&, const Expr&) = default;

 private:
  std::vector<Node> nodes_;
};

/// The type of the result. Throws if an op does not take its arguments' types. An absent input has
/// the type kNone, which only the bounds of kClip may have; inputs past `inputs` are absent.
DataType result_type(const Expr& expr, std::span<const DataType> inputs);

}  // namespace atb::expr
