#include "tests/scheduler/references.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <set>
#include <utility>

namespace atb::test {
namespace {

using namespace graph::scheduler;

struct Placed {
  std::size_t back_end = 0;
  double end = -1;  // Negative until it is placed.
};

// Negative if it needs a task that is not placed.
double arrival(const Problem& problem, const std::vector<Placed>& placed, std::size_t id,
               std::size_t to) {
  double time = problem.transfer(problem.tasks[id].input_bytes, kHost, to);
  for (const auto [task, bytes] : problem.tasks[id].needs) {
    if (placed[task].end < 0) return -1;
    time = std::max(time, placed[task].end + problem.transfer(bytes, placed[task].back_end, to));
  }
  return time;
}

// Every schedule without needless waiting is some sequence of tasks by their start.
struct Search {
  const Problem& problem;
  double best;
  std::vector<Placed> placed = std::vector<Placed>(problem.tasks.size());
  std::vector<double> free = std::vector<double>(problem.back_ends());

  void extend(std::size_t count, double last_start, double length) {
    if (length >= best) return;
    if (count == placed.size()) best = length;
    for (std::size_t id = 0; id < placed.size(); ++id) {
      for (std::size_t to = 0; to < free.size() && placed[id].end < 0; ++to) {
        const double ready = arrival(problem, placed, id, to);
        const double start = std::max(ready, free[to]);
        if (ready < 0 || start < last_start) continue;
        const double end = start + problem.tasks[id].times[to];
        const double before = std::exchange(free[to], end);
        placed[id] = {to, end};
        extend(count + 1, start,
               std::max(length, end + problem.transfer(problem.tasks[id].output_bytes, to, kHost)));
        placed[id] = {};
        free[to] = before;
      }
    }
  }
};

std::vector<double> upward_ranks(const Problem& problem) {
  std::vector<double> ranks(problem.tasks.size());
  for (std::size_t id = ranks.size(); id-- > 0;) {
    std::vector<double> times = problem.tasks[id].times;
    std::erase(times, kNever);
    ranks[id] += std::reduce(times.begin(), times.end()) / static_cast<double>(times.size());
    for (const auto [task, bytes] : problem.tasks[id].needs) {
      // All the links of a random problem are alike.
      ranks[task] = std::max(ranks[task], problem.transfer(bytes, 0, 1) + ranks[id]);
    }
  }
  return ranks;
}

}  // namespace

Problem random_problem(std::uint64_t seed, std::size_t tasks, std::size_t back_ends) {
  std::mt19937_64 engine(seed);
  const auto between = [&](double low, double high) {
    return low * std::pow(high / low, static_cast<double>(engine() % 1001) / 1000);
  };
  const Link link{between(0.05, 0.5), between(0.1, 3)};
  Problem problem{.links = std::vector(back_ends, std::vector(back_ends, link))};
  std::vector<double> slowness(back_ends);
  for (double& each : slowness) each = between(0.5, 2);
  const std::size_t reach = 2 + engine() % 12;
  std::vector<bool> is_read(tasks);
  for (std::size_t id = 0; id < tasks; ++id) {
    Task& task = problem.tasks.emplace_back();
    const double work = between(0.3, 3);
    for (const double each : slowness) task.times.push_back(work * each * between(0.5, 2));
    if (engine() % 10 == 0) task.times[engine() % back_ends] = kNever;
    for (std::size_t count = id == 0 ? 0 : engine() % 4; count > 0; --count) {
      task.needs.push_back({id - 1 - engine() % std::min(id, reach), between(0.3, 2)});
      is_read[task.needs.back().task] = true;
    }
    if (task.needs.empty()) task.input_bytes = between(0.3, 2);
  }
  for (std::size_t id = 0; id < tasks; ++id) {
    if (!is_read[id]) problem.tasks[id].output_bytes = between(0.3, 2);
  }
  return problem;
}

double optimal_length(const Problem& problem, double bound) {
  Search search{problem, bound};
  search.extend(0, 0, 0);
  return search.best;
}

double heft_length(const Problem& problem) {
  std::vector<double> ranks = upward_ranks(problem);
  std::vector<Placed> placed(ranks.size());
  std::vector<std::set<std::pair<double, double>>> busy(problem.back_ends());
  double length = 0;
  for (std::size_t left = ranks.size(); left > 0; --left) {
    const auto id = static_cast<std::size_t>(std::ranges::max_element(ranks) - ranks.begin());
    ranks[id] = -1;
    const Task& task = problem.tasks[id];
    double soonest = kNever;
    double chosen_start = 0;
    for (std::size_t to = 0; to < busy.size(); ++to) {
      double start = arrival(problem, placed, id, to);
      for (const auto& [from, until] : busy[to]) {
        if (start + task.times[to] > from) start = std::max(start, until);
      }
      const double done = start + task.times[to] + problem.transfer(task.output_bytes, to, kHost);
      if (done >= soonest) continue;
      soonest = done;
      chosen_start = start;
      placed[id] = {to, start + task.times[to]};
    }
    busy[placed[id].back_end].emplace(chosen_start, placed[id].end);
    length = std::max(length, soonest);
  }
  return length;
}

}  // namespace atb::test
