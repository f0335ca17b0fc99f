// List scheduling gives a few schedules, and moving one task or chain at a time improves the best.
#include "graph/scheduler/solve.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "graph/scheduler/ranks.h"
#include "graph/scheduler/timetable.h"

namespace atb::graph::scheduler {
namespace {

using Order = std::vector<std::size_t>;
// For each task, the tasks that are placed with it, itself first. Empty for those others.
using Groups = std::vector<Order>;

// Tasks booked in all while moves are tried, so only small problems see many moves.
constexpr std::size_t kMoveBudget = 20'000;

void check(const Problem& problem) {
  const auto is_amount = [](double x) { return std::isfinite(x) && x >= 0; };
  const auto is_link = [&](const Link& link) {
    return is_amount(link.latency) && is_amount(link.time_per_byte);
  };
  const auto is_row = [&](const std::vector<Link>& row) {
    return row.size() == problem.back_ends() && std::ranges::all_of(row, is_link);
  };
  if (problem.links.empty() || !std::ranges::all_of(problem.links, is_row)) {
    core::refuse("each pair of back ends needs a link with finite costs, and the host must be one");
  }
  for (std::size_t id = 0; id < problem.tasks.size(); ++id) {
    const Task& task = problem.tasks[id];
    if (task.times.size() != problem.back_ends() ||
        !std::ranges::all_of(task.times, [](double x) { return x >= 0; })) {
      core::refuse("task ", id, " needs a time of 0 or more for each back end");
    }
    if (std::ranges::none_of(task.times, is_amount))
      core::refuse("task ", id, " can run on no back end");
    const auto is_need = [&](const Dependence& need) {
      return need.task < id && is_amount(need.bytes);
    };
    if (!std::ranges::all_of(task.needs, is_need) || !is_amount(task.input_bytes) ||
        !is_amount(task.output_bytes)) {
      core::refuse("task ", id, " may need only earlier tasks, and a finite number of bytes");
    }
  }
}

Groups each_alone(const Problem& problem) {
  Groups groups(problem.tasks.size());
  for (std::size_t id = 0; id < groups.size(); ++id) groups[id] = {id};
  return groups;
}

// Runs without a branch, of tasks that the same back ends can run.
Groups find_chains(const Problem& problem) {
  const std::vector<Task>& tasks = problem.tasks;
  std::vector<std::size_t> successors(tasks.size());
  for (const Task& task : tasks) {
    for (const Dependence& need : task.needs) ++successors[need.task];
  }
  const auto can_run = [](double time) { return time != kNever; };
  Groups chains(tasks.size());
  std::vector<std::size_t> heads(tasks.size());
  for (std::size_t id = 0; id < tasks.size(); ++id) {
    heads[id] = id;
    if (tasks[id].needs.size() == 1) {
      const std::size_t before = tasks[id].needs[0].task;
      if (successors[before] == 1 &&
          std::ranges::equal(tasks[id].times, tasks[before].times, {}, can_run, can_run)) {
        heads[id] = heads[before];
      }
    }
    chains[heads[id]].push_back(id);
  }
  return chains;
}

// Gives each group in turn to the back end that would finish it first.
Schedule by_earliest_finish(const Problem& problem, const Order& order, const Groups& groups) {
  Timetable table(problem);
  std::vector<std::size_t> chosen(order.size());
  std::vector<double> finishes(problem.back_ends());
  for (const std::size_t id : order) {
    if (!groups[id].empty()) {
      for (std::size_t i = 0; i < finishes.size(); ++i)
        finishes[i] = table.finish_of(groups[id], i);
      const auto best =
          static_cast<std::size_t>(std::ranges::min_element(finishes) - finishes.begin());
      for (const std::size_t member : groups[id]) chosen[member] = best;
    }
    table.book(id, chosen[id]);
  }
  return table.schedule();
}

Schedule with_placement(const Problem& problem, const Order& order,
                        const std::vector<std::size_t>& back_ends) {
  Timetable table(problem);
  for (const std::size_t id : order) table.book(id, back_ends[id]);
  return table.schedule();
}

// Every task on this back end, or if it cannot run there, on its fastest.
std::vector<std::size_t> all_on(const Problem& problem, std::size_t back_end) {
  std::vector<std::size_t> back_ends;
  back_ends.reserve(problem.tasks.size());
  for (const Task& task : problem.tasks) {
    const auto fastest =
        static_cast<std::size_t>(std::ranges::min_element(task.times) - task.times.begin());
    back_ends.push_back(task.times[back_end] != kNever ? back_end : fastest);
  }
  return back_ends;
}

// Beyond rounding, which depends on the order in which times are added.
bool is_shorter(const Schedule& a, const Schedule& b) { return a.length < b.length * (1 - 1e-9); }

// Takes any move of a group that shortens the schedule, until none does or the budget is spent.
void improve(const Problem& problem, const Order& order, const Groups& groups, Schedule& best,
             std::size_t& budget) {
  for (bool moved = true; std::exchange(moved, false);) {
    for (const Order& group : groups) {
      for (std::size_t to = 0; to < problem.back_ends() && !group.empty(); ++to) {
        if (to == best.back_ends[group[0]] || problem.tasks[group[0]].times[to] == kNever) continue;
        if (budget < order.size()) return;
        budget -= order.size();
        std::vector<std::size_t> back_ends = best.back_ends;
        for (const std::size_t id : group) back_ends[id] = to;
        Schedule trial = with_placement(problem, order, back_ends);
        if (!is_shorter(trial, best)) continue;
        best = std::move(trial);
        moved = true;
      }
    }
  }
}

}  // namespace

Schedule keep_to(const Problem& problem, std::size_t back_end) {
  check(problem);
  return with_placement(problem, order_by(ranks_by_mean(problem)), all_on(problem, back_end));
}

Schedule solve(const Problem& problem) {
  check(problem);
  const Groups alone = each_alone(problem);
  const Groups chains = find_chains(problem);
  // Weighting by the spread loses the critical path where times are alike, so HEFT's order runs
  // too.
  const Order by_spread = order_by(ranks_by_spread(problem));
  const Order by_mean = order_by(ranks_by_mean(problem));

  std::vector<std::pair<Schedule, const Order*>> candidates;
  candidates.reserve(problem.back_ends() + 4);
  for (std::size_t back_end = 0; back_end < problem.back_ends(); ++back_end) {
    candidates.emplace_back(with_placement(problem, by_mean, all_on(problem, back_end)), &by_mean);
  }
  Schedule best = candidates[kHost].first;
  for (const Order* order : {&by_spread, &by_mean}) {
    for (const Groups* groups : {&chains, &alone}) {
      candidates.emplace_back(by_earliest_finish(problem, *order, *groups), order);
    }
  }

  Order shortest_first(candidates.size());
  std::iota(shortest_first.begin(), shortest_first.end(), std::size_t{0});
  std::ranges::sort(shortest_first, {},
                    [&](std::size_t i) { return std::pair(candidates[i].first.length, i); });
  std::size_t budget = kMoveBudget;
  for (const std::size_t i : shortest_first) {
    auto& [schedule, order] = candidates[i];
    for (const Groups* groups : {&chains, &alone})
      improve(problem, *order, *groups, schedule, budget);
    if (is_shorter(schedule, best)) best = std::move(schedule);
  }
  return best;
}

}  // namespace atb::graph::scheduler
