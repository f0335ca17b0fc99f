// Placing tasks on back ends, as numbers alone: it knows nothing of operators or devices.
#pragma once

#include <cstddef>
#include <limits>
#include <vector>

namespace atb::graph::scheduler {

/// The time of a task on a back end that cannot run it, or that it is pinned away from.
inline constexpr double kNever = std::numeric_limits<double>::infinity();

/// The back end that is always there. A graph's inputs start on it, and its outputs end on it.
inline constexpr std::size_t kHost = 0;

/// A result of an earlier task. With no bytes, the task need only have finished.
struct Dependence {
  std::size_t task = 0;
  double bytes = 0;
};

/// Constants are no part of it, since they move once and not in each run.
struct Task {
  /// On each back end.
  std::vector<double> times{};
  std::vector<Dependence> needs{};
  double input_bytes = 0;   ///< What it reads of the graph's inputs.
  double output_bytes = 0;  ///< What it writes of the graph's outputs.
};

struct Link {
  double latency = 0;
  double time_per_byte = 0;
};

/// A back end runs one task at a time. Transfers run beside tasks, and beside each other.
struct Problem {
  /// links[from][to], for each pair of back ends.
  std::vector<std::vector<Link>> links{};
  /// Each comes after those that it needs, and can run on some back end.
  std::vector<Task> tasks{};
  /// Then nothing runs beside anything else, transfers included.
  bool is_serial = false;

  std::size_t back_ends() const { return links.size(); }
  double transfer(double bytes, std::size_t from, std::size_t to) const {
    if (from == to || bytes == 0) return 0;
    return links[from][to].latency + bytes * links[from][to].time_per_byte;
  }
};

struct Schedule {
  /// For each task.
  std::vector<std::size_t> back_ends{};
  std::vector<double> starts{};
  /// Until the last output is on the host.
  double length = kNever;
};

}  // namespace atb::graph::scheduler
