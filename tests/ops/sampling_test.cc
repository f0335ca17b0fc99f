// The frequencies with which Sample draws each token.
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/table.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

constexpr std::int64_t kDraws = 20000;

struct Settings {
  double temperature = 1;
  std::int64_t top_k = 0;
  double top_p = 1;
  double min_p = 0;
};

Doubles probabilities(const Doubles& logits, const Settings& s) {
  Integers order(logits.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::int64_t i) { return std::pair(-logits[i], i); });
  if (s.top_k > 0 && s.top_k < std::ssize(order)) order.resize(s.top_k);
  const auto weight = [&](std::int64_t i) {
    return std::exp((logits[i] - logits[order[0]]) / s.temperature);
  };
  double total = 0;
  for (const std::int64_t i : order) total += weight(i);
  Doubles result(logits.size());
  double kept = 0;
  for (const std::int64_t i : order) {
    if (kept < s.top_p * total && weight(i) >= s.min_p) kept += result[i] = weight(i);
  }
  for (double& each : result) each /= kept;
  return result;
}

Tensor counting() {
  Integers numbers(kDraws);
  std::iota(numbers.begin(), numbers.end(), 0);
  return list(numbers, kI64);
}

Integers draw(const Tensor& logits, const Settings& s, const Tensor& seeds, const Tensor& draws,
              const Context& context = Context()) {
  const auto one = [](double value) { return from_doubles(kF32, {}, {value}); };
  const Inputs inputs{broadcast_to(logits, {kDraws, logits.size()}),
                      one(s.temperature),
                      list({s.top_k}, kI64),
                      one(s.top_p),
                      one(s.min_p),
                      {},
                      seeds,
                      draws};
  return to_integers(make_operation(SampleParam{})->run(inputs, context)[0]);
}

void expect_frequencies(const Integers& ids, const Doubles& expected) {
  for (std::size_t id = 0; id < expected.size(); ++id) {
    const double mean = expected[id] * kDraws;
    EXPECT_NEAR(static_cast<double>(std::ranges::count(ids, id)), mean,
                mean == 0 ? 0 : 5 * std::sqrt(mean) + 1)
        << "token " << id;
  }
}

TEST(Sample, DrawsEachTokenAsOftenAsItsFiltersLeaveItLikely) {
  const Tensor logits = random_tensor(kF32, {37}, 1, -3, 3);
  const std::vector<Settings> all = {{},
                                     {0.3},
                                     {4},
                                     {1, 5},
                                     {1, 99},
                                     {1, 0, 0.6},
                                     {2, 0, 0.97},
                                     {1, 0, 1, 0.2},
                                     {1, 8, 0.7},
                                     {1, 30, 1, 0.1},
                                     {1, 0, 0.9, 0.3},
                                     {0.7, 20, 0.8, 0.05}};
  for (const Settings& s : all) {
    SCOPED_TRACE(testing::Message()
                 << s.temperature << ' ' << s.top_k << ' ' << s.top_p << ' ' << s.min_p);
    expect_frequencies(draw(logits, s, list({7}, kI64), counting()),
                       probabilities(to_doubles(logits), s));
  }
}

TEST(Sample, NeverDrawsAMaskedTokenAndBreaksTiesByIndex) {
  const Tensor logits = from_doubles(kF32, {5}, {-kInf, 1, 1, 1, -kInf});
  expect_frequencies(draw(logits, {}, counting(), {}), {0, 1.0 / 3, 1.0 / 3, 1.0 / 3, 0});
  expect_frequencies(draw(logits, {1, 4}, counting(), {}), {0, 1.0 / 3, 1.0 / 3, 1.0 / 3, 0});
  expect_frequencies(draw(logits, {1, 2}, counting(), {}), {0, 0.5, 0.5, 0, 0});
  expect_frequencies(draw(logits, {1, 0, 0.5}, counting(), {}), {0, 0.5, 0.5, 0, 0});
}

TEST(Sample, NeighbouringSeedsAndDrawsAreIndependent) {
  const Tensor even = Tensor::zeros(kF32, {4});
  const Integers first = draw(even, {}, list({0}, kI64), counting());
  const Integers second = draw(even, {}, list({1}, kI64), counting());
  for (const std::size_t shift : {0, 1}) {
    Integers of_seeds;
    Integers of_draws;
    for (std::size_t i = 0; i < first.size(); ++i) {
      of_seeds.push_back(4 * first[(i + shift) % first.size()] + second[i]);
      of_draws.push_back(4 * first[(i + shift + 1) % first.size()] + first[i]);
    }
    expect_frequencies(of_seeds, Doubles(16, 1.0 / 16));
    expect_frequencies(of_draws, Doubles(16, 1.0 / 16));
  }
}

TEST(Sample, GivesTheSameIdsOnEveryThreadCountAndVectorSize) {
  const Tensor logits = random_tensor(kF32, {101}, 2);
  const Settings s{0.8, 0, 0.9};
  const Integers expected = draw(logits, s, counting(), {}, Context({.threads = 1}));
  for (const Context& context : contexts_per_isa(3)) {
    if (context.isa() == "portable") continue;  // Its exponential rounds differently.
    EXPECT_EQ(draw(logits, s, counting(), {}, context), expected) << context.isa();
  }
}

}  // namespace
}  // namespace atb::test
