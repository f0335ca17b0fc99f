#include "graph/scheduler/solve.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>

#include "graph/scheduler/ranks.h"
#include "tests/scheduler/references.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using namespace graph::scheduler;
using Ids = std::vector<std::size_t>;

constexpr double kSlack = 1 + 1e-8;

// On two back ends, where a transfer takes as long as it has bytes.
Problem on_two(std::vector<Task> tasks) {
  return {std::vector(2, std::vector(2, Link{.time_per_byte = 1})), std::move(tasks)};
}

Schedule solve_and_check(const Problem& problem) {
  Schedule schedule = solve(problem);
  const auto end_of = [&](std::size_t id) {
    return schedule.starts[id] + problem.tasks[id].times[schedule.back_ends[id]];
  };
  double length = 0;
  for (std::size_t id = 0; id < problem.tasks.size(); ++id) {
    const Task& task = problem.tasks[id];
    const std::size_t at = schedule.back_ends[id];
    const double start = schedule.starts[id];
    EXPECT_GE(start, problem.transfer(task.input_bytes, kHost, at));
    for (const auto [need, bytes] : task.needs) {
      EXPECT_GE(start, end_of(need) + problem.transfer(bytes, schedule.back_ends[need], at));
    }
    for (std::size_t other = 0; other < id; ++other) {
      EXPECT_TRUE(schedule.back_ends[other] != at || end_of(other) <= start ||
                  end_of(id) <= schedule.starts[other]);
    }
    length = std::max(length, end_of(id) + problem.transfer(task.output_bytes, at, kHost));
  }
  EXPECT_EQ(schedule.length, length);
  EXPECT_TRUE(std::isfinite(length));
  return schedule;
}

TEST(Scheduler, IsOnAverageWithinFivePercentOfTheOptimum) {
  constexpr std::size_t kProblems = 60;
  double total = 0;
  for (std::size_t seed = 0; seed < kProblems; ++seed) {
    const Problem problem = random_problem(seed, 5 + seed % 6, 2 + seed / 6 % 2);
    const double length = solve_and_check(problem).length;
    const double optimum = optimal_length(problem, 2 * length);
    EXPECT_LE(optimum, length * kSlack) << seed;
    total += length / optimum;
  }
  RecordProperty("mean_ratio", std::to_string(total / kProblems));
  EXPECT_LT(total / kProblems, 1.05);
}

TEST(Scheduler, IsNeverLongerThanHeftOrThanOneBackEnd) {
  for (std::size_t seed = 0; seed < 30; ++seed) {
    const Problem problem = random_problem(seed, 20 + 10 * seed, 2 + seed % 3);
    const double length = solve_and_check(problem).length;
    EXPECT_LE(length, heft_length(problem) * kSlack) << seed;
    double on_host = 0;
    for (const Task& task : problem.tasks) on_host += task.times[kHost];
    EXPECT_LE(length, on_host * kSlack) << seed;
  }
}

TEST(Scheduler, KeepsAChainOnAFastBackEndThatItsFirstTaskWouldShun) {
  Problem problem = on_two({{.times = {2, 1}, .input_bytes = 5}});
  for (std::size_t id = 1; id < 20; ++id) problem.tasks.push_back({{2, 1}, {{id - 1, 5}}});
  problem.tasks.back().output_bytes = 5;
  EXPECT_EQ(solve_and_check(problem).back_ends, Ids(20, 1));
  problem.tasks.resize(5);
  problem.tasks.back().output_bytes = 5;
  EXPECT_EQ(solve_and_check(problem).back_ends, Ids(5, kHost));
}

TEST(Scheduler, FillsIdleTimeAroundPinnedTasks) {
  const Schedule schedule =
      solve_and_check(on_two({{{kNever, 4}}, {{4, kNever}, {{0, 1}}}, {{3, kNever}}}));
  EXPECT_EQ(schedule.back_ends, (Ids{1, 0, 0}));
  EXPECT_EQ(schedule.starts, (std::vector<double>{0, 5, 0}));
}

TEST(Scheduler, TakesEqualTimesNoTimesAndNoTasks) {
  for (const double time : {0, 1}) {
    Problem problem = random_problem(1, 50, 3);
    for (Task& task : problem.tasks) task.times.assign(3, time);
    solve_and_check(problem);
    problem.links.assign(3, std::vector<Link>(3));
    solve_and_check(problem);
  }
  EXPECT_EQ(solve(on_two({})).length, 0);
}

TEST(Scheduler, RanksByMeanTimesDeviation) {
  // The mean task takes 4, so the weights are 2·1/4, 6·4/4 and 0.
  const Problem problem = on_two({{{1, 3}}, {{2, 10}, {{0, 1}}}, {{4, 4}, {{0, 5}}}});
  EXPECT_EQ(ranks_by_spread(problem), (std::vector{7.5, 6.0, 0.0}));
  EXPECT_EQ(ranks_by_mean(problem), (std::vector{11.0, 6.0, 4.0}));
}

TEST(Scheduler, RefusesAMalformedProblem) {
  const auto refused = [](const Problem& problem, const char* part) {
    return throws_error([&] { solve(problem); }, {part});
  };
  EXPECT_TRUE(refused({}, "the host"));
  EXPECT_TRUE(refused(on_two({{{1}}}), "task 0 needs a time"));
  EXPECT_TRUE(refused(on_two({{{1, std::nan("")}}}), "task 0 needs a time"));
  EXPECT_TRUE(refused(on_two({{{kNever, kNever}}}), "no back end"));
  EXPECT_TRUE(refused(on_two({{{1, 1}, {{0, 1}}}}), "earlier tasks"));
}

}  // namespace
}  // namespace atb::test
