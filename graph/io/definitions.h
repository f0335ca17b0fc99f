// Formulas and kernels to and from the description in an .atb file.
#pragma once

#include "compiler/definition.h"
#include "proto/atb_graph.pb.h"

namespace atb::graph::io {

void write_definition(const compiler::Definition& definition, proto::Operator& to);

/// Checks all that the DSL's builders see to. A routine is not trusted to stay within its arrays.
compiler::Definition read_definition(const proto::Operator& saved);

}  // namespace atb::graph::io
