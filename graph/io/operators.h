// Operators to and from the description in an .atb file.
#pragma once

#include <memory>

#include "atb/operation.h"
#include "proto/atb_graph.pb.h"
#include "runtime/operator.h"

namespace atb::graph::io {

/// Throws for one that is code in this process alone.
proto::Operator write_operator(const runtime::Operator& op);

/// A plugin's is looked up by its type, as make_operation does. Nothing is compiled.
std::shared_ptr<const Operation> read_operator(const proto::Operator& saved);

}  // namespace atb::graph::io
