// What a user's operator tells the graph about itself.
#pragma once

#include <cstddef>
#include <map>
#include <string>
#include <vector>

#include "atb/operation_info.h"

namespace atb::plugin {

/// A contiguous tensor that a plugin describes to atb. The default is absent.
struct HostTensor {
  TensorDesc desc{};
  const void* data = nullptr;
};

/// A use of another operator, built in or from any plugin.
struct Node {
  std::string type{};
  Params params{};
  /// The operator's own inputs and outputs go by their declared names.
  std::vector<std::string> inputs{};
  std::vector<std::string> outputs{};
};

/// An expression or a list of nodes is the operator's definition. A graph runs and fuses that in
/// place of `compute`. An operator with one has no optional or variadic input.
struct Traits {
  /// Its one output as a formula of its inputs and params: "v1: cap * tanh(x / cap)".
  std::string expression{};
  std::vector<Node> nodes{};
  /// For the nodes. They are copied as soon as the operator has been constructed.
  std::map<std::string, HostTensor> constants{};
  /// The inputs whose memory output 0 may be, element for element. Each is below 32.
  std::vector<std::size_t> in_place{};
  /// The inputs that `compute` takes with any strides, so that they need no copy. Each is below 32.
  std::vector<std::size_t> any_strides{};
  /// Running it matters beyond its outputs, so it is never folded, merged or dropped.
  bool has_effect = false;
};

}  // namespace atb::plugin
