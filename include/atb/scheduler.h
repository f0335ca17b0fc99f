// Placing a graph's nodes on back ends by their cost. docs/devices.md is the guide.
#pragma once

#include <string>
#include <vector>

#include "atb/context.h"
#include "atb/export.h"
#include "atb/graph.h"

namespace atb {

/// Times are predictions, in seconds. Nodes that are fused into one kernel share all but the name.
struct NodePlacement {
  std::string node{};
  std::string back_end{};
  /// Nodes are placed in falling order of rank. A node's is above those of all that need it.
  double rank = 0;
  double start = 0;
  double seconds = 0;
};

struct Placement {
  /// Those that are left after the graph's passes, and that `setup` does not run itself.
  std::vector<NodePlacement> nodes{};
  /// Of a whole run, as predicted. Unless nodes are pinned, it is at most any of `seconds_alone`.
  double seconds = 0;
  /// For each of the context's back ends: with all that it can run there, and the rest on the cpu.
  std::vector<double> seconds_alone{};
  /// How many steps' times were estimated from their operations and bytes, for want of a profile.
  std::size_t estimated = 0;
  /// What a person should know, such as that the profile was damaged. Plan::explain has them too.
  std::vector<std::string> notes{};
  /// Runs the graph so, on this context, into contiguous outputs.
  Plan plan{};
};

/// What `setup` does on a context whose device is "auto", with other options and a fuller answer.
/// Throws for a pin that matches no node.
ATB_API Placement schedule(const GraphOperation& graph, const std::vector<Tensor>& inputs,
                           const Context& context, const SchedulerOptions& options = {});

}  // namespace atb
