// The score_hook and mask_hook of the attention operators.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "core/isa.h"
#include "expr/expr.h"
#include "kernels/score_hook.h"

namespace atb::ops {

/// The names that a hook's text may use.
std::vector<std::string> hook_inputs();

class Hooks {
 public:
  /// Each is an expression in its text form, or "". Throws unless it has the right type.
  Hooks(const std::string& score_hook, const std::string& mask_hook);

  enum class Columns : std::uint8_t { kQueries, kKeys };
  /// Null if there is no hook.
  std::shared_ptr<const kernels::ScoreHook> prepare(Columns columns, core::Isa isa) const;
  /// Both as one function of hook_inputs(), which gives −∞ for a hidden key; or null.
  const expr::Expr* expression() const { return expr_ ? &*expr_ : nullptr; }
  /// For explain().
  std::string detail() const { return expr_ ? " + hook" : ""; }

 private:
  std::optional<expr::Expr> expr_;
};

}  // namespace atb::ops
