// The text form of an expression, which docs/plugins.md defines.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "atb/operation_info.h"
#include "expr/expr.h"

namespace atb::expr {

/// "gelu(add(x0, x1))", with a name for each value that is used twice. With "v1: " before it,
/// `parse` reads it back. `inputs` are texts to show in place of x0, x1, ...
std::string to_string(const Expr& expr, std::span<const std::string> inputs = {});

/// Reads "v1: t = x / cap; cap * tanh(t)". Input i is called inputs[i] or "xi", and the params that
/// are numbers or bools stand for their values. Errors say at which character.
Expr parse(std::string_view text, std::span<const std::string> inputs, const Params& params = {});

}  // namespace atb::expr
