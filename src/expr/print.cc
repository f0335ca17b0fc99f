#include <array>
#include <charconv>

#include "core/fail.h"
#include "expr/op_table.h"
#include "expr/text.h"

namespace atb::expr {
namespace {

std::string constant_text(const Node& node) {
  std::array<char, 32> digits{};
  char* const first = digits.data();
  std::string text(first, std::to_chars(first, first + digits.size(), node.value).ptr);
  return node.to == DataType::kNone ? text : core::cat(node.to, "(", text, ")");
}

std::string options_text(const Node& node) {
  constexpr int kRank = kMaxRank;
  std::string axes;
  for (int bit = 0; bit < 2 * kRank; ++bit) {
    if ((node.axes >> bit & 1) != 0) axes += core::cat(axes.empty() ? "" : ", ", bit - kRank);
  }
  return core::cat(axes.empty() ? "" : ", axes=[" + axes + "]", node.keep_dims ? ", keep_dims" : "",
                   node.transpose_b ? ", transpose_b" : "");
}

}  // namespace

std::string to_string(const Expr& expr, std::span<const std::string> inputs) {
  const std::span<const Node> nodes = expr.nodes();
  std::vector<int> uses(nodes.size());
  for (const Node& node : nodes) {
    for (const Id arg : args_of(node)) ++uses[arg];
  }
  std::string definitions;
  int names = 0;
  std::vector<std::string> texts(nodes.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    const Node& node = nodes[i];
    std::string& text = texts[i];
    if (args_of(node).empty()) {
      text = node.op == Op::kConstant ? constant_text(node)
             : inputs.empty()         ? core::cat("x", node.input)
                                      : inputs[node.input];
      continue;
    }
    text = node.op == Op::kCast ? to_string(node.to) : to_string(node.op);
    const char* separator = "(";
    for (const Id arg : args_of(node)) {
      text.append(separator).append(texts[arg]);
      separator = ", ";
    }
    text += options_text(node) + ')';
    if (uses[i] > 1) {
      definitions += core::cat("t", names, " = ", text, "; ");
      text = core::cat("t", names++);
    }
  }
  return nodes.empty() ? "" : definitions + texts.back();
}

}  // namespace atb::expr
