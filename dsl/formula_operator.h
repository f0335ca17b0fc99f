// How a formula runs by default: on the steps of the built-in operators where they fit, and in the
// interpreter where rows can stay in cache.
#pragma once

#include <memory>

#include "compiler/formula.h"
#include "runtime/operator.h"

namespace atb::dsl {

/// `params` has a value for each of the formula's.
std::shared_ptr<const runtime::Operator> make_formula_operator(const compiler::Formula& formula,
                                                               Params params);

}  // namespace atb::dsl
