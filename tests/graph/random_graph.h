#pragma once

#include <cstdint>

#include "tests/graph/graphs.h"

namespace atb::test {

/// A graph, with what its operators gave when each ran alone, outside any graph.
struct RandomGraph {
  GraphParam param{};
  Tensors inputs{};
  Tensors outputs{};
  /// The inputs as their updates left them.
  Tensors inputs_after{};
};

RandomGraph random_graph(std::uint64_t seed);

}  // namespace atb::test
