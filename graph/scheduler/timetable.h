#pragma once

#include <cstddef>
#include <map>
#include <span>
#include <vector>

#include "graph/scheduler/problem.h"

namespace atb::graph::scheduler {

/// A schedule as it is filled in. A task goes into the first idle time that it fits.
class Timetable {
 public:
  explicit Timetable(const Problem& problem);

  /// When `chain` would be done on this back end, with any output on the host. Its first task needs
  /// only tasks that are booked, and each other one only the one before it.
  double finish_of(std::span<const std::size_t> chain, std::size_t back_end) const;
  /// The tasks that it needs must be booked, and the back end able to run it.
  void book(std::size_t task, std::size_t back_end);

  const Schedule& schedule() const { return schedule_; }

 private:
  /// From the end of each idle time to its start. The last never ends.
  using Gaps = std::map<double, double>;

  double ready_time(std::size_t task, std::size_t back_end, std::size_t unbooked) const;
  Gaps::const_iterator find_gap(std::size_t back_end, double ready, double time) const;

  const Problem& problem_;
  std::vector<Gaps> gaps_;
  Schedule schedule_;
};

}  // namespace atb::graph::scheduler
