// A plain interpreter of expressions, one element at a time, to judge Program by.
#pragma once

#include <vector>

#include "atb/tensor.h"
#include "core/isa.h"
#include "expr/expr.h"

namespace atb::test {

/// expr(inputs), for inputs that are absent or have the shape `shape`. Approximate functions such
/// as exp come from the kernels for `isa`, whose accuracy has its own tests.
Tensor interpret(const expr::Expr& expr, const std::vector<Tensor>& inputs, const Dims& shape,
                 core::Isa isa);

}  // namespace atb::test
