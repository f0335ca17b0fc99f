#include "graph/scheduler/ranks.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

namespace atb::graph::scheduler {
namespace {

// The mean of f(time) over the back ends that can run the task.
template <class F>
double mean_of(const Task& task, const F& f) {
  double sum = 0;
  double count = 0;
  for (const double time : task.times) {
    if (time == kNever) continue;
    sum += f(time);
    ++count;
  }
  return sum / count;
}

std::vector<double> mean_times(const Problem& problem) {
  std::vector<double> means;
  means.reserve(problem.tasks.size());
  for (const Task& task : problem.tasks) {
    means.push_back(mean_of(task, [](double time) { return time; }));
  }
  return means;
}

double mean_transfer(const Problem& problem, double bytes) {
  const std::size_t count = problem.back_ends();
  double sum = 0;
  for (std::size_t from = 0; from < count; ++from) {
    for (std::size_t to = 0; to < count; ++to) sum += problem.transfer(bytes, from, to);
  }
  return count > 1 ? sum / static_cast<double>(count * (count - 1)) : 0;
}

std::vector<double> ranks_from(const Problem& problem, const std::vector<double>& weights) {
  std::vector<double> ranks(weights.size());
  for (std::size_t id = ranks.size(); id-- > 0;) {
    ranks[id] += weights[id];
    for (const Dependence& need : problem.tasks[id].needs) {
      ranks[need.task] = std::max(ranks[need.task], mean_transfer(problem, need.bytes) + ranks[id]);
    }
  }
  return ranks;
}

}  // namespace

std::vector<double> ranks_by_spread(const Problem& problem) {
  std::vector<double> weights = mean_times(problem);
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (std::size_t id = 0; id < weights.size() && total > 0; ++id) {
    const double mean = weights[id];
    const double variance =
        mean_of(problem.tasks[id], [&](double time) { return (time - mean) * (time - mean); });
    weights[id] *= std::sqrt(variance) * static_cast<double>(weights.size()) / total;
  }
  return ranks_from(problem, weights);
}

std::vector<double> ranks_by_mean(const Problem& problem) {
  return ranks_from(problem, mean_times(problem));
}

std::vector<std::size_t> order_by(std::span<const double> ranks) {
  std::vector<std::size_t> order(ranks.size());
  std::iota(order.begin(), order.end(), std::size_t{0});
  std::ranges::sort(order, {}, [&](std::size_t id) { return std::pair(-ranks[id], id); });
  return order;
}

}  // namespace atb::graph::scheduler
