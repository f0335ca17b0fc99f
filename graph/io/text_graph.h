// A graph that is written by hand; docs/files.md has the fields.
#pragma once

#include <string_view>

#include "graph/program.h"
#include "graph/weight_type.h"

namespace atb::graph::io {

/// From protobuf's text format or JSON. Errors start with the line.
Program read_text_graph(std::string_view text, const WeightType& weights, bool optimize);

}  // namespace atb::graph::io
