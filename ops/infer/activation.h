// Shared by the operators that have an Activation param.
#pragma once

#include <boost/describe/enum.hpp>

#include "atb/infer_op_params.h"
#include "expr/expr.h"

namespace atb {
BOOST_DESCRIBE_ENUM(Activation, kNone, kRelu, kGelu, kGeluTanh, kGeluQuick, kSilu, kSigmoid, kTanh)
}

namespace atb::ops {

/// Appends activation(x) to `expr`; for kNone, returns x.
expr::Id apply_activation(expr::Expr& expr, Activation activation, expr::Id x);

}  // namespace atb::ops
