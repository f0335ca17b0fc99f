// What is known of the variables at some point of a routine.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "compiler/ir.h"

namespace atb::compiler {

class Scope {
 public:
  /// Calls f(stmt, scope) on each statement. The scope has the variables that the block defines
  /// before and around it, and those of its own ranges.
  static void walk(std::span<Stmt> block, const std::function<void(Stmt&, const Scope&)>& f);

  /// Each is at least `index`, and uses no variable of this scope. There may be none.
  std::vector<Index> upper_bounds(const Index& index) const;
  /// The same from below.
  std::vector<Index> lower_bounds(const Index& index) const;
  /// True if that can be shown.
  bool never_negative(const Index& index) const;

 private:
  struct Known {
    Var var;
    std::vector<Index> least{};
    std::vector<Index> greatest{};
  };

  void visit(std::span<Stmt> block, const std::function<void(Stmt&, const Scope&)>& f);

  std::vector<Known> known_;
};

}  // namespace atb::compiler
