// An operator as maths alone: one expression with several results, and no types or shapes yet.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "atb/operation_info.h"
#include "compiler/ir.h"
#include "expr/expr.h"
#include "expr/rewrite.h"

namespace atb::compiler {

struct Formula {
  struct Param {
    std::string name;
    double default_value = 0;
  };
  struct Named {
    std::string name;
    expr::Id id = 0;
  };

  std::string name{};
  /// The expression's inputs are these, and then the params as f32.
  std::vector<std::string> inputs{};
  std::vector<Param> params{};
  expr::Expr expr{};
  std::vector<Named> outputs{};
  /// Values that a schedule can refer to.
  std::vector<Named> named{};

  /// Takes a rewriting of its expression.
  void become(expr::Rewritten rewritten);
  bool has(bool (*kind)(expr::Op)) const;
};

OperationInfo info_of(const Formula& formula);
std::string to_string(const Formula& formula);

/// Simplifies, and gives the usual ways to write softmax and a norm cheaper forms that round a
/// little differently.
Formula tidied(Formula formula);

/// With constants in place of the params. `values` has them all.
Formula with_constants(Formula formula, const Params& values);

/// Which axes of an operand of this rank a reduction folds. Throws if it names one that is absent.
std::vector<bool> reduced_axes(const expr::Node& node, std::size_t rank);

/// The type and shape of each node.
struct Inferred {
  /// The routine has an array for each of the expression's inputs, in order. Throws if their types
  /// or shapes do not suit it.
  Inferred(const expr::Expr& expr, const Routine& routine);

  std::vector<DataType> types;
  std::vector<Shape> shapes;
};

}  // namespace atb::compiler
