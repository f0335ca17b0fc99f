#include "graph/scheduler/timetable.h"

#include <algorithm>
#include <iterator>

namespace atb::graph::scheduler {

Timetable::Timetable(const Problem& problem)
    : problem_(problem),
      gaps_(problem.back_ends(), Gaps{{kNever, 0}}),
      schedule_{std::vector<std::size_t>(problem.tasks.size()),
                std::vector<double>(problem.tasks.size()), 0} {}

// When all that it needs has arrived, but for the result of the task `unbooked`.
double Timetable::ready_time(std::size_t task, std::size_t back_end, std::size_t unbooked) const {
  double ready = problem_.transfer(problem_.tasks[task].input_bytes, kHost, back_end);
  if (problem_.is_serial) ready += schedule_.length;
  for (const Dependence& need : problem_.tasks[task].needs) {
    if (need.task == unbooked) continue;
    const std::size_t from = schedule_.back_ends[need.task];
    const double end = schedule_.starts[need.task] + problem_.tasks[need.task].times[from];
    const double transfer = problem_.transfer(need.bytes, from, back_end);
    ready = problem_.is_serial ? ready + transfer : std::max(ready, end + transfer);
  }
  return ready;
}

Timetable::Gaps::const_iterator Timetable::find_gap(std::size_t back_end, double ready,
                                                    double time) const {
  // Without a limit, many short gaps would make the whole take quadratic time.
  constexpr int kMostTried = 64;
  const Gaps& gaps = gaps_[back_end];
  auto gap = gaps.lower_bound(ready + time);
  for (int tried = 0; std::max(gap->second, ready) + time > gap->first; ++tried) {
    gap = tried < kMostTried ? std::next(gap) : std::prev(gaps.end());
  }
  return gap;
}

double Timetable::finish_of(std::span<const std::size_t> chain, std::size_t back_end) const {
  double end = 0;
  double finish = 0;
  std::size_t previous = chain[0];
  for (const std::size_t id : chain) {
    const Task& task = problem_.tasks[id];
    const double time = task.times[back_end];
    const double ready = std::max(end, ready_time(id, back_end, previous));
    end = std::max(ready, find_gap(back_end, ready, time)->second) + time;
    finish = std::max(finish, end + problem_.transfer(task.output_bytes, back_end, kHost));
    previous = id;
  }
  return finish;
}

void Timetable::book(std::size_t task, std::size_t back_end) {
  const double time = problem_.tasks[task].times[back_end];
  const double ready = ready_time(task, back_end, task);
  const auto [gap_end, gap_start] = *find_gap(back_end, ready, time);
  const double start = std::max(ready, gap_start);
  Gaps& gaps = gaps_[back_end];
  gaps.erase(gap_end);
  if (start > gap_start) gaps[start] = gap_start;
  if (start + time < gap_end) gaps[gap_end] = start + time;

  schedule_.back_ends[task] = back_end;
  schedule_.starts[task] = start;
  const double home = problem_.transfer(problem_.tasks[task].output_bytes, back_end, kHost);
  schedule_.length = std::max(schedule_.length, start + time + home);
}

}  // namespace atb::graph::scheduler
