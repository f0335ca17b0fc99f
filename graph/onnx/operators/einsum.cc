// Einsum as sums and Matmuls, taking the operands from left to right.
#include <algorithm>

#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

// A tensor with a letter for each axis. The axes of an ellipsis get digits, counted from its end.
struct Operand {
  Var value;
  std::string labels;
};

bool has(std::string_view labels, char label) {
  return labels.find(label) != std::string_view::npos;
}

// Those of `labels` that are, or are not, among `others`.
std::string pick(std::string labels, std::string_view others, bool among) {
  std::erase_if(labels, [&](char label) { return has(others, label) != among; });
  return labels;
}

std::string with_digits(std::string term, std::int64_t count) {
  const std::size_t dots = term.find("...");
  if (dots != std::string::npos) term.erase(dots, 3);
  if (!std::ranges::all_of(term, [](char c) { return (c | ' ') >= 'a' && (c | ' ') <= 'z'; })) {
    core::refuse("each term of the equation must be letters, with at most one '...'");
  }
  for (char digit = '0'; dots != std::string::npos && digit < '0' + count; ++digit)
    term.insert(dots, 1, digit);
  return term;
}

Size size_of_label(const Operand& x, char label) { return x.value.shape()[x.labels.find(label)]; }

Operand ordered(const Operand& x, const std::string& labels) {
  Ints perm;
  for (const char label : labels) perm.push_back(static_cast<std::int64_t>(x.labels.find(label)));
  return {transpose(x.value, perm), labels};
}

// Keeps the diagonal of each label that is repeated.
Operand diagonal(Operand x) {
  for (std::size_t second = x.labels.size(); second-- > 0;) {
    const std::size_t first = x.labels.find(x.labels[second]);
    if (first == second) continue;
    Ints perm;
    Operand moved;
    for (std::size_t axis = 0; axis < x.labels.size(); ++axis) {
      if (axis == first || axis == second) continue;
      perm.push_back(static_cast<std::int64_t>(axis));
      moved.labels += x.labels[axis];
    }
    perm.insert(perm.end(), {static_cast<std::int64_t>(first), static_cast<std::int64_t>(second)});
    const Var squares = transpose(x.value, perm);
    const Var side = size_of(squares, -1);
    const Var flat = reshape(squares, concat({shape_of(squares, 0, -2), side * side}, 0));
    Net& net = flat.net();
    moved.value = slice(flat, net.list({0}), side * side, net.list({-1}), side + 1);
    moved.labels += x.labels[first];
    x = moved;
    second = x.labels.size();
  }
  return x;
}

Operand summed(const Operand& x, std::string_view kept) {
  Ints axes;
  for (const char label : pick(x.labels, kept, false))
    axes.push_back(static_cast<std::int64_t>(x.labels.find(label)));
  if (axes.empty()) return x;
  return {reduce(ReduceOp::kSum, x.value, integers(x.value.net(), axes), false),
          pick(x.labels, kept, true)};
}

Sizes sizes_of(const Operand& x, const std::string& labels) {
  Sizes sizes;
  for (const char label : labels) sizes.push_back(size_of_label(x, label));
  return sizes;
}

// x as [batch..., rows, columns].
Var as_matrices(const Operand& x, const std::string& batch, const std::string& rows,
                const std::string& columns) {
  Sizes shape = sizes_of(x, batch);
  for (const std::string& group : {rows, columns})
    shape.push_back(x.value.net().symbols().product(sizes_of(x, group)));
  return reshape(ordered(x, batch + rows + columns).value, x.value.net().list(shape));
}

Operand contract(Operand a, Operand b, const std::string& kept) {
  a = summed(a, kept + b.labels);
  b = summed(b, kept + a.labels);
  const std::string shared = pick(a.labels, b.labels, true);
  const std::string batch = pick(shared, kept, true);
  const std::string inner = pick(shared, kept, false);
  const std::string rows = pick(a.labels, shared, false);
  const std::string columns = pick(b.labels, shared, false);
  const Var product =
      matmul(as_matrices(a, batch, rows, inner), as_matrices(b, batch, inner, columns));
  Sizes shape(product.shape().begin(), product.shape().end() - 2);
  for (const char label : rows + columns)
    shape.push_back(size_of_label(has(rows, label) ? a : b, label));
  return {reshape(product, shape), batch + rows + columns};
}

Results einsum(SourceNode& n) {
  auto equation = n.required<std::string>("equation");
  std::erase(equation, ' ');
  const std::size_t arrow = equation.find("->");
  const std::string left = equation.substr(0, arrow) + ",";
  if (std::ranges::count(left, ',') != std::ssize(n.all())) {
    core::refuse("the equation ", core::quote(equation), " must have a term for each input");
  }

  std::vector<Operand> operands;
  std::string all;
  std::int64_t widest = 0;
  std::size_t at = 0;
  for (const Var input : n.all()) {
    const std::string term = left.substr(at, left.find(',', at) - at);
    at += term.size() + 1;
    const std::int64_t spare = input.rank() - std::ssize(with_digits(term, 0));
    const Operand operand{input, with_digits(term, spare)};
    if (std::ssize(operand.labels) != input.rank()) {
      core::refuse("the term ", core::quote(term), " does not fit ", input.quoted(),
                   ", which has rank ", input.rank());
    }
    widest = std::max(widest, spare);
    all += operand.labels;
    operands.push_back(diagonal(operand));
  }

  // Without an arrow, the output has the ellipsis and then the letters that appear once.
  std::string output = arrow != std::string::npos ? equation.substr(arrow + 2) : "...";
  for (char label = 'A'; arrow == std::string::npos && label <= 'z'; ++label) {
    if (std::ranges::count(all, label) == 1) output += label;
  }
  output = with_digits(output, widest);
  if (output.size() > kMaxRank || std::ranges::any_of(output, [&](char c) {
        return !has(all, c) || std::ranges::count(output, c) > 1;
      })) {
    core::refuse("the output of ", core::quote(equation), " must be at most ", kMaxRank,
                 " of the inputs' letters, each once");
  }

  // The labels that are still needed once each operand has been taken.
  std::vector<std::string> kept(operands.size(), output);
  for (std::size_t i = operands.size() - 1; i > 0; --i)
    kept[i - 1] = kept[i] + pick(operands[i].labels, kept[i], false);
  Operand result = operands[0];
  for (std::size_t i = 1; i < operands.size(); ++i) result = contract(result, operands[i], kept[i]);
  return ordered(summed(result, output), output).value;
}

}  // namespace

void add_einsum_converter(Converters& table) { table["Einsum"] = einsum; }

}  // namespace atb::graph::onnx
