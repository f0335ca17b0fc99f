#include "expr/op_table.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "core/fail.h"
#include "core/types.h"

namespace atb::expr {
namespace {

using enum Takes;
using Kernels = kernels::ElementwiseKernels;
constexpr bool kGivesBool = true;

constexpr auto kOps = std::to_array<OpInfo>({
    {Op::kInput, "input", 0, kAny},
    {Op::kConstant, "constant", 0, kAny},
    {Op::kCast, "cast", 1, kAny},
    {Op::kNarrow, "narrow", 1, kAny},
    {Op::kAdd, "add", 2, kNumber, &Kernels::add, false, &Kernels::add_scalar},
    {Op::kSub, "sub", 2, kNumber, &Kernels::sub, false, &Kernels::sub_scalar},
    {Op::kMul, "mul", 2, kNumber, &Kernels::mul, false, &Kernels::mul_scalar},
    {Op::kDiv, "div", 2, kNumber, &Kernels::div, false, &Kernels::div_scalar},
    {Op::kMod, "mod", 2, kNumber, &Kernels::mod},
    {Op::kPow, "pow", 2, kNumber, &Kernels::pow},
    {Op::kMin, "min", 2, kNumber, &Kernels::min},
    {Op::kMax, "max", 2, kNumber, &Kernels::max},
    {Op::kEqual, "equal", 2, kNumberOrBool, &Kernels::equal, kGivesBool},
    {Op::kNotEqual, "not_equal", 2, kNumberOrBool, &Kernels::not_equal, kGivesBool},
    {Op::kLess, "less", 2, kNumberOrBool, &Kernels::less, kGivesBool},
    {Op::kLessEqual, "less_equal", 2, kNumberOrBool, &Kernels::less_equal, kGivesBool},
    {Op::kGreater, "greater", 2, kNumberOrBool, &Kernels::greater, kGivesBool},
    {Op::kGreaterEqual, "greater_equal", 2, kNumberOrBool, &Kernels::greater_equal, kGivesBool},
    {Op::kAnd, "and", 2, kBool, &Kernels::logical_and},
    {Op::kOr, "or", 2, kBool, &Kernels::logical_or},
    {Op::kXor, "xor", 2, kBool, &Kernels::logical_xor},
    {Op::kNot, "not", 1, kBool, &Kernels::logical_not},
    {Op::kWhere, "where", 3, kNumberOrBool, &Kernels::where},
    {Op::kClip, "clip", 3, kNumber},
    {Op::kNeg, "neg", 1, kNumber, &Kernels::neg},
    {Op::kAbs, "abs", 1, kNumber, &Kernels::abs},
    {Op::kSign, "sign", 1, kNumber, &Kernels::sign},
    {Op::kSquare, "square", 1, kNumber, &Kernels::square},
    {Op::kFloor, "floor", 1, kFloat, &Kernels::floor},
    {Op::kCeil, "ceil", 1, kFloat, &Kernels::ceil},
    {Op::kRound, "round", 1, kFloat, &Kernels::round},
    {Op::kReciprocal, "reciprocal", 1, kFloat, &Kernels::reciprocal},
    {Op::kSqrt, "sqrt", 1, kFloat, &Kernels::sqrt},
    {Op::kRsqrt, "rsqrt", 1, kFloat, &Kernels::rsqrt},
    {Op::kExp, "exp", 1, kFloat, &Kernels::exp},
    {Op::kLog, "log", 1, kFloat, &Kernels::log},
    {Op::kSin, "sin", 1, kFloat, &Kernels::sin},
    {Op::kCos, "cos", 1, kFloat, &Kernels::cos},
    {Op::kTanh, "tanh", 1, kFloat, &Kernels::tanh},
    {Op::kErf, "erf", 1, kFloat, &Kernels::erf},
    {Op::kIsNan, "is_nan", 1, kFloat, &Kernels::is_nan, kGivesBool},
    {Op::kIsInf, "is_inf", 1, kFloat, &Kernels::is_inf, kGivesBool},
    {Op::kRelu, "relu", 1, kFloat, &Kernels::relu},
    {Op::kGelu, "gelu", 1, kFloat, &Kernels::gelu},
    {Op::kGeluTanh, "gelu_tanh", 1, kFloat, &Kernels::gelu_tanh},
    {Op::kGeluQuick, "gelu_quick", 1, kFloat, &Kernels::gelu_quick},
    {Op::kSilu, "silu", 1, kFloat, &Kernels::silu},
    {Op::kSigmoid, "sigmoid", 1, kFloat, &Kernels::sigmoid},
    {Op::kFloorDiv, "floor_div", 2, kNumber, &Kernels::floor_div},
    {Op::kExpNonpositive, "exp_nonpositive", 1, kFloat, &Kernels::exp_nonpositive},
    {Op::kLike, "like", 2, kFloat},
    {Op::kBroadcast, "broadcast", 2, kAny},
    {Op::kSumOf, "sum", 1, kNumber},
    {Op::kMeanOf, "mean", 1, kFloat},
    {Op::kMaxOf, "reduce_max", 1, kNumber},
    {Op::kMinOf, "reduce_min", 1, kNumber},
    {Op::kMatmul, "matmul", 2, kNumber},
});

static_assert(std::ranges::all_of(kOps,
                                  [](const OpInfo& info) {
                                    return &info == &kOps[static_cast<std::size_t>(info.op)];
                                  }),
              "The table is in the order of Op.");

bool accepts(Takes takes, DataType type) {
  if (takes == kAny) return true;
  if (type == DataType::kBool) return takes == kBool || takes == kNumberOrBool;
  if (core::is_float(type)) return takes != kBool;
  return core::is_integer(type) && (takes == kNumber || takes == kNumberOrBool);
}

[[noreturn]] void refuse_types(const Node& node, std::span<const DataType> types) {
  const OpInfo& info = info_of(node.op);
  std::string found;
  for (const Id arg : args_of(node)) {
    if (!found.empty()) found += ", ";
    found += types[arg] == DataType::kNone ? "an absent input" : to_string(types[arg]);
  }
  std::vector<std::string> accepted;
  for (auto i = static_cast<int>(DataType::kBool); i <= static_cast<int>(DataType::kF64); ++i) {
    const auto type = static_cast<DataType>(i);
    if (accepts(info.takes, type)) accepted.emplace_back(to_string(type));
  }
  std::string_view needs = info.arity == 1 ? "an input of type " : "two inputs of the same type: ";
  if (node.op == Op::kWhere) needs = "a bool and two inputs of the same type: ";
  if (node.op == Op::kClip) needs = "an input and optional bounds of the same type: ";
  core::refuse(info.name, " got ", found, ", but needs ", needs, core::one_of(accepted));
}

bool holds_exactly(DataType type, double value) {
  if (type == DataType::kBool) return value == 0 || value == 1;
  return core::visit_integer(type, [&]<class T>(std::type_identity<T>) {
    using Limits = std::numeric_limits<T>;
    return value == std::trunc(value) && value >= static_cast<double>(Limits::min()) &&
           value < std::ldexp(1.0, Limits::digits);
  });
}

DataType type_of_constant(const Node& node, std::span<const DataType> types) {
  const DataType type = node.to != DataType::kNone ? node.to : types[node.like];
  if ((core::is_integer(type) || type == DataType::kBool) && !holds_exactly(type, node.value)) {
    core::refuse("the number ", node.value, " is used as ", type,
                 ", which cannot hold it; cast the other operand to a type that can");
  }
  return type;
}

DataType type_of(const Node& node, std::span<const DataType> types) {
  if (node.op == Op::kConstant) return type_of_constant(node, types);
  const OpInfo& info = info_of(node.op);
  std::span<const Id> args = args_of(node);
  if (node.op == Op::kBroadcast) return types[args[0]];
  if (node.op == Op::kLike || node.op == Op::kMatmul) {
    const bool floats = core::is_float(types[args[0]]) && core::is_float(types[args[1]]);
    if (floats) return types[args[node.op == Op::kLike ? 1 : 0]];
    if (node.op == Op::kLike) {
      core::refuse("a param, or a function of numbers, is combined with a value of type ",
                   types[args[1]], ", but those are floats; cast one of the two");
    }
  }
  if (node.op == Op::kWhere) {
    if (types[args[0]] != DataType::kBool) refuse_types(node, types);
    args = args.subspan(1);
  }
  const DataType type = types[args[0]];
  if (type == DataType::kNone || !accepts(info.takes, type)) refuse_types(node, types);
  for (const Id arg : args) {
    const bool no_bound = node.op == Op::kClip && types[arg] == DataType::kNone;
    if (types[arg] != type && !no_bound) refuse_types(node, types);
  }
  if (node.op == Op::kCast) return node.to;
  return info.gives_bool ? DataType::kBool : type;
}

}  // namespace

const OpInfo& info_of(Op op) { return kOps.at(static_cast<std::size_t>(op)); }

std::span<const OpInfo> all_ops() { return kOps; }

std::optional<double> fold_numbers(Op op, double a, double b) {
  // clang-format off
  switch (op) {
    case Op::kAdd: return a + b;
    case Op::kSub: return a - b;
    case Op::kMul: return a * b;
    case Op::kDiv: return a / b;
    case Op::kPow: return std::pow(a, b);
    case Op::kMin: return std::isnan(b) ? b : std::min(a, b);
    case Op::kMax: return std::isnan(b) ? b : std::max(a, b);
    case Op::kNeg: return -a;
    case Op::kAbs: return std::abs(a);
    case Op::kSquare: return a * a;
    case Op::kReciprocal: return 1 / a;
    case Op::kSqrt: return std::sqrt(a);
    case Op::kRsqrt: return 1 / std::sqrt(a);
    case Op::kExp: return std::exp(a);
    case Op::kLog: return std::log(a);
    default: return std::nullopt;
  }
  // clang-format on
}

std::size_t condition_count(Op op) {
  if (op == Op::kWhere || op == Op::kNot) return 1;
  return op == Op::kAnd || op == Op::kOr || op == Op::kXor ? 2 : 0;
}

void infer_types(const Expr& expr, std::span<const DataType> inputs, std::span<DataType> types) {
  const std::span<const Node> nodes = expr.nodes();
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const auto input = static_cast<std::size_t>(nodes[i].input);
    if (nodes[i].op != Op::kInput) {
      types[i] = type_of(nodes[i], types);
    } else {
      types[i] = input < inputs.size() ? inputs[input] : DataType::kNone;
    }
  }
  if (nodes.empty() || types[nodes.size() - 1] == DataType::kNone) {
    core::refuse("the expression's result is absent, but it needs to have a type");
  }
}

}  // namespace atb::expr
