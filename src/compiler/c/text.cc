#include "compiler/c/text.h"

#include <array>
#include <charconv>
#include <cmath>
#include <limits>

#include "core/types.h"
#include "expr/op_table.h"

namespace atb::compiler::c {
namespace {

using core::cat;
using expr::Op;

template <class T>
std::string float_literal(T value, std::string_view suffix) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value < 0 ? "-INFINITY" : "INFINITY";
  std::array<char, 32> digits{};
  const std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  return cat(text, text.find_first_of(".e") == std::string::npos ? ".0" : "", suffix);
}

std::string constant(double value, DataType type) {
  if (type == DataType::kF32) return float_literal(static_cast<float>(value), "f");
  return value <= -0x1p63 ? "INT64_MIN" : cat(static_cast<std::int64_t>(value));
}

/// In parentheses, unless it is one name, call or element already.
std::string tight(const std::string& text) {
  int depth = 0;
  for (const char c : text) {
    depth += c == '(' || c == '[' ? 1 : c == ')' || c == ']' ? -1 : 0;
    if (depth == 0 && (c == ' ' || c == '-')) return "(" + text + ")";
  }
  return text;
}

std::string cast(const std::string& value, DataType from, DataType to) {
  if (from == DataType::kF16 || from == DataType::kBf16)
    return cat("atb_from_", from, "(", value, ")");
  if (to == DataType::kF16 || to == DataType::kBf16) {
    return cat("atb_to_", to, "(",
               from == DataType::kF32 ? value : cat("atb_round_to_odd(", value, ")"), ")");
  }
  if (to == DataType::kBool) return tight(value) + " != 0";
  if (from != DataType::kF32) return cat("(", type_name(to), ")", tight(value));
  return core::visit_integer(to, [&]<class T>(std::type_identity<T>) {
    using Limits = std::numeric_limits<T>;
    return cat("(", type_name(to), ")atb_saturate(", value, ", ",
               constant(static_cast<double>(Limits::min()), to), ", ", std::int64_t{Limits::max()},
               ")");
  });
}

std::string_view symbol_of(Op op, DataType type) {
  // clang-format off
  switch (op) {
    case Op::kAdd: return "+";
    case Op::kSub: case Op::kNeg: return "-";
    case Op::kMul: return "*";
    case Op::kDiv: return type == DataType::kF32 ? "/" : "";
    case Op::kEqual: return "==";
    case Op::kNotEqual: case Op::kXor: return "!=";
    case Op::kLess: return "<";
    case Op::kLessEqual: return "<=";
    case Op::kGreater: return ">";
    case Op::kGreaterEqual: return ">=";
    case Op::kAnd: return "&";
    case Op::kOr: return "|";
    case Op::kNot: return "!";
    default: return "";
  }
  // clang-format on
}

}  // namespace

std::string string_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    // Two question marks may start a trigraph.
    if (byte >= ' ' && byte <= '~' && c != '"' && c != '\\' && c != '?') {
      literal += c;
    } else {
      literal += cat("\\", byte / 64, byte / 8 % 8, byte % 8);
    }
  }
  return literal + "\"";
}

std::string double_literal(double value) { return float_literal(value, ""); }

std::string_view type_name(DataType type) {
  constexpr std::array kNames{"void",     "uint8_t",  "uint8_t", "int8_t",  "uint16_t",
                              "int16_t",  "uint32_t", "int32_t", "int64_t", "uint16_t",
                              "uint16_t", "float",    "double"};
  return kNames.at(static_cast<std::size_t>(type));
}

std::string counted_list(const Names& names, std::span<const Index> sizes) {
  if (sizes.empty()) return "0, NULL";
  return cat(sizes.size(), ", (const int64_t[]){", names.list({sizes.begin(), sizes.end()}), "}");
}

std::string element(const Routine& routine, const Names& names, const Access& access) {
  if (access.array == kNoArray) return names.index(access.at[0]);
  const Array& array = routine.arrays[access.array];
  if (array.role == Array::Role::kParam) return names.array(access.array);
  // What the axes so far come to is `product` + `offset`.
  std::string product;
  Index offset;
  const auto sum = [&] {
    if (product.empty()) return names.index(offset);
    return offset == Index(0) ? product : cat(product, " + ", names.index(offset));
  };
  for (std::size_t axis = 0; axis < access.at.size(); ++axis) {
    const Index& size = array.shape[axis];
    if (product.empty() && (size.is_constant() || offset.is_constant())) {
      offset = size.is_constant() ? offset * size.constant() : size * offset.constant();
    } else if (size != Index(1)) {
      product = cat(tight(sum()), " * ", tight(names.index(size)));
      offset = 0;
    }
    offset = offset + access.at[axis];
  }
  return cat(names.array(access.array), "[", sum(), "]");
}

std::string operation(Op op, DataType type, std::span<const std::string> args, const Style& style) {
  const bool wraps = style.wraps_by_call && core::is_integer(type) && !expr::info_of(op).gives_bool;
  const std::string_view symbol = wraps ? "" : symbol_of(op, type);
  std::string text;
  if (op == Op::kWhere && type != DataType::kF32) {
    text = cat(tight(args[0]), " ? ", tight(args[1]), " : ", tight(args[2]));
  } else if (symbol.empty()) {
    for (const std::string& arg : args) text += (text.empty() ? "" : ", ") + arg;
    text = cat("atb_", expr::to_string(op), type == DataType::kF32 ? "_f32(" : "(", text, ")");
  } else {
    text = args.size() == 1 ? cat(symbol, tight(args[0]))
                            : cat(tight(args[0]), " ", symbol, " ", tight(args[1]));
  }
  // C computes in int or wider, and its literals may be narrower than i64.
  const bool narrows =
      core::is_integer(type) && type != DataType::kI64 && !expr::info_of(op).gives_bool;
  const bool widens = type == DataType::kI64 && op == Op::kWhere;
  return narrows || widens ? cat("(", type_name(type), ")", tight(text)) : text;
}

std::string expression(const Routine& routine, const Compute& value,
                       const std::vector<std::string>& operands, Names& names, Writer& out,
                       const Style& style) {
  const std::span<const expr::Node> nodes = value.expr.nodes();
  std::vector<DataType> types(nodes.size());
  expr::infer_types(value.expr, routine.operand_types(value), types);
  std::vector<int> uses(nodes.size());
  for (const expr::Node& node : nodes) {
    for (const expr::Id arg : expr::args_of(node)) ++uses[arg];
  }
  constexpr std::size_t kLongest = 64;
  std::vector<std::string> texts;
  for (const expr::Node& node : nodes) {
    const std::size_t id = texts.size();
    std::vector<std::string> args;
    for (const expr::Id arg : expr::args_of(node)) args.push_back(texts[arg]);
    std::string text;
    if (node.op == Op::kInput) {
      text = operands[node.input] + (types[id] == DataType::kBool ? " != 0" : "");
    } else if (node.op == Op::kConstant) {
      text = constant(node.value, types[id]);
    } else if (node.op == Op::kCast) {
      text = cast(args[0], types[node.args[0]], node.to);
    } else if (!style.addend.empty() && &node == &nodes.back()) {
      text = cat("atb_fma(", args.front(), ", ", args.back(), ", ", style.addend, ")");
    } else {
      text = operation(node.op, types[expr::args_of(node).back()], args, style);
    }
    const bool is_word = text.find_first_of(" ([") == std::string::npos;
    if (!is_word && (uses[id] > 1 || (uses[id] == 1 && text.size() > kLongest))) {
      const std::string name = names.fresh("t");
      out.line("const ", type_name(types[id]), " ", name, " = ", text, ";");
      text = name;
    }
    texts.push_back(std::move(text));
  }
  return texts.back();
}

}  // namespace atb::compiler::c
