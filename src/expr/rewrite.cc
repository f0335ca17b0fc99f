#include "expr/rewrite.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <tuple>

#include "core/float_mode.h"
#include "core/types.h"
#include "expr/op_table.h"
#include "expr/program.h"

namespace atb::expr {
namespace {

bool is_half(DataType type) { return core::is_float(type) && type != DataType::kF32; }
DataType widened(DataType type) { return is_half(type) ? DataType::kF32 : type; }

/// The node as a constant, if its arguments are constants and a double holds its value.
std::optional<Node> folded(const Expr& expr, Node node) {
  if (arity(node.op) == 0 || !is_elementwise(node.op)) return std::nullopt;
  Expr alone;
  for (Id& arg : std::span(node.args).first(arity(node.op))) {
    if (expr[arg].op != Op::kConstant || takes_type_from_node(expr[arg])) return std::nullopt;
    arg = alone.append(expr[arg]);
  }
  alone.append(node);
  const DataType type = result_type(alone, {});
  if (is_half(type)) return std::nullopt;
  alone.cast(alone.result(), DataType::kF64);
  double value = 0;
  const core::DefaultFloatMode mode;
  Program(alone, {}, core::Isa::kPortable)
      .run(nullptr, {reinterpret_cast<std::byte*>(&value), 0}, 1, 1);
  if (type == DataType::kI64 && std::abs(value) >= 0x1p53) return std::nullopt;
  return Node{.op = Op::kConstant, .to = type, .value = value};
}

class Merger {
 public:
  Id add(const Node& given) {
    const Node node = folded(expr, given).value_or(given);
    // By its bits, since −0 equals 0 and NaN equals nothing.
    const Key key{node.op,   node.args,      node.input,
                  node.to,   node.like,      std::bit_cast<std::uint64_t>(node.value),
                  node.axes, node.keep_dims, node.transpose_b};
    const auto [found, fresh] = seen_.try_emplace(key, expr.size());
    if (fresh) expr.append(node);
    return found->second;
  }

  Expr expr;

 private:
  using Key = std::tuple<Op, std::array<Id, 3>, std::int32_t, DataType, Id, std::uint64_t,
                         std::uint16_t, bool, bool>;
  std::map<Key, Id> seen_;
};

/// True for a + 0, a · 1 and the like.
bool gives_first_argument(const Expr& expr, const Node& node) {
  if (arity(node.op) != 2 || expr[node.args[1]].op != Op::kConstant) return false;
  const Node& second = expr[node.args[1]];
  if (node.op == Op::kMul || node.op == Op::kDiv) return second.value == 1;
  return (node.op == Op::kAdd || node.op == Op::kSub) && second.value == 0 &&
         core::is_integer(second.to);
}

}  // namespace

Rewritten simplify(const Expr& expr, const Rule& rule) {
  Merger merger;
  std::vector<Id> ids;
  for (const Node& original : expr.nodes()) {
    Node node = renumbered(original, ids);
    if (rule) rule(node, merger.expr);
    ids.push_back(merger.add(node));
  }
  return {std::move(merger.expr), std::move(ids)};
}

Rewritten spell_out(const Expr& expr, std::span<const DataType> inputs) {
  std::vector<DataType> types(expr.nodes().size());
  infer_types(expr, inputs, types);
  Merger merger;
  const auto cast = [&](Id id, DataType from, DataType to) {
    return from == to ? id : merger.add({.op = Op::kCast, .args = {id}, .to = to});
  };
  std::vector<Id> ids;
  const auto spell = [&](const Node& original, DataType type) {
    const Node node = renumbered(original, ids);
    switch (node.op) {
      case Op::kInput:
        return cast(merger.add(node), type, widened(type));
      case Op::kConstant:
        return merger.add({.op = Op::kConstant, .to = widened(type), .value = node.value});
      case Op::kCast:
      case Op::kNarrow:
        return cast(cast(node.args[0], widened(types[original.args[0]]), type), type,
                    widened(type));
      case Op::kLike:
        return node.args[0];
      case Op::kClip: {
        Id value = node.args[0];
        for (const auto& [op, bound] : {std::pair{Op::kMax, 1}, {Op::kMin, 2}}) {
          if (types[original.args[bound]] == DataType::kNone) continue;
          value = merger.add({.op = op, .args = {value, node.args[bound]}});
        }
        return value;
      }
      default:
        return gives_first_argument(merger.expr, node) ? node.args[0] : merger.add(node);
    }
  };
  for (Id id = 0; id < expr.size(); ++id) ids.push_back(spell(expr[id], types[id]));
  return {std::move(merger.expr), std::move(ids)};
}

Id restore_type(Expr& expr, std::span<const DataType> inputs, Id id, DataType type) {
  if (!is_half(type)) return id;
  if (expr[id].op == Op::kCast) {
    const Id from = expr[id].args[0];
    const Node& node = expr[from];
    if ((node.op == Op::kInput ? inputs[node.input] : node.to) == type) return from;
  }
  return expr.cast(id, type);
}

Extract extract(const Expr& expr, Id result, const std::function<bool(Id)>& is_leaf) {
  const auto ends_at = [&](Id id) { return expr[id].op == Op::kInput || (is_leaf && is_leaf(id)); };
  // Adding a lower id does not disturb the walk from the highest.
  std::set<Id, std::greater<>> needed{result};
  for (const Id id : needed) {
    if (ends_at(id)) continue;
    for (const Id arg : args_of(expr[id])) needed.insert(arg);
    if (takes_type_from_node(expr[id])) needed.insert(expr[id].like);
  }
  Extract part;
  std::vector<Id> ids(static_cast<std::size_t>(result) + 1);
  for (const Id id : std::vector(needed.rbegin(), needed.rend())) {
    if (ends_at(id)) {
      ids[id] = part.expr.input(part.leaves.size());
      part.leaves.push_back(id);
    } else {
      ids[id] = part.expr.append(renumbered(expr[id], ids));
    }
  }
  return part;
}

}  // namespace atb::expr
