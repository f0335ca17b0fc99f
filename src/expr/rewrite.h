// Making one expression out of another.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "expr/expr.h"

namespace atb::expr {

/// It may hold nodes that nothing needs, which `extract` leaves behind.
struct Rewritten {
  Expr expr;
  /// For each node of the original, the one that now has its value.
  std::vector<Id> ids;
};

/// May change a node whose arguments are already in `expr`, and add to that what the node needs.
using Rule = std::function<void(Node& node, Expr& expr)>;

/// Applies `rule` to each node, merges equal nodes, and folds those whose arguments are constants
/// of a known type.
Rewritten simplify(const Expr& expr, const Rule& rule = {});

/// As `simplify`, for inputs of known types. Every constant then has a type, kLike and kNarrow are
/// gone, and each value of f16 or bf16 is an f32: those types remain only on one side of a cast.
Rewritten spell_out(const Expr& expr, std::span<const DataType> inputs);

/// What spell_out made of a value, as its own type again.
Id restore_type(Expr& expr, std::span<const DataType> inputs, Id id, DataType type);

/// The nodes that one value needs, as an expression whose input i is the node leaves[i].
struct Extract {
  Expr expr;
  std::vector<Id> leaves;
};

/// The leaves are the inputs, and the nodes for which `is_leaf` holds.
Extract extract(const Expr& expr, Id result, const std::function<bool(Id)>& is_leaf = {});

}  // namespace atb::expr
