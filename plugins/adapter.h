// A user's operator as a runtime::Operator. One in a library and a PluginOperation both come here.
#pragma once

#include <memory>

#include "atb/operation_info.h"
#include "atb/plugin.h"
#include "runtime/operator.h"

namespace atb::plugins {

/// Makes an instance with checked `params`. Only the functions of `functions` are used. `state` is
/// what `create` finds in its argument.
std::shared_ptr<const runtime::Operator> adapt(OperationInfo info, const AtbOperator& functions,
                                               Params params, void* state = nullptr);

}  // namespace atb::plugins
