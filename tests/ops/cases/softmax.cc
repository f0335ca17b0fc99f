#include <cmath>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

Outputs softmax(const SoftmaxParam& param, const Inputs& in) {
  const Doubles x = to_doubles(in[0]);
  std::vector<Estimate> y(x.size());
  const auto [starts, members] = groups_along(in[0].shape(), {param.axis});
  for (const std::int64_t start : starts) {
    double highest = -kInf;
    for (const std::int64_t i : members) highest = max_or_nan(highest, x[start + i]);
    double total = 0;
    for (const std::int64_t i : members) total += std::exp(x[start + i] - highest);
    for (const std::int64_t i : members) {
      const double log = highest == -kInf ? -kInf : x[start + i] - highest - std::log(total);
      // The error of the logarithm is the relative error of the probability.
      const double error =
          2 * kFunctionError + sum_error(std::ssize(members), 1) + 4 * kRounding * std::abs(log);
      y[start + i] =
          param.log ? Estimate{log, error} : Estimate{std::exp(log), std::exp(log) * error + kTiny};
    }
  }
  return {within(in[0].dtype(), in[0].shape(), y)};
}

void fill(Table& t) {
  for (const bool log : {false, true}) {
    for (const DataType type : kFloats) {
      for (const std::int64_t axis : {0, 1, -1}) {
        t.add(softmax, {axis, log}, {t.random(type, {3, 5, 67}, -8, 8)});
      }
    }
    for (const std::int64_t length : {0, 1, 2, 7, 8, 9, 16, 33, 1031, 20011}) {
      t.add(softmax, {-1, log}, {t.random({2, length})});
    }
    t.add(softmax, {-1, log}, {t.random({})});
    t.add(softmax, {0, log}, {t.random(kF16, {20011, 2})});
    for (const std::int64_t axis : {0, 1}) {
      t.add(softmax, {axis, log}, {t.random({0, 3})});
      t.add(softmax, {axis, log}, {t.random({131, 389})});
      t.add(softmax, {axis, log}, {t.random(kF32, {5, 67}, 10000, 10100)});
      t.add(softmax, {axis, log}, {t.random(kF32, {5, 67}, -10100, -10000)});
      t.add(softmax, {axis, log}, {from_doubles(kF32, {5, 67}, {1e38, 0, -1e38})});
      t.add(softmax, {axis, log}, {from_doubles(kF32, {5, 67}, {-kInf, 1, -kInf, 2})});
      t.add(softmax, {axis, log}, {from_doubles(kF32, {5, 67}, {-kInf})});
      t.add(softmax, {axis, log}, {from_doubles(kF32, {5, 67}, {-kInf, -kInf, kNan})});
      t.add(softmax, {axis, log}, {t.random_with({5, 67}, 133, kNan)});
      t.add(softmax, {axis, log}, {t.random_with({5, 67}, 70, kInf)});
    }
  }

  t.refuse(SoftmaxParam{.axis = 2}, {t.random({2, 3})}, {"axis", "2"});
  t.refuse(SoftmaxParam{}, {t.random(kI32, {2})}, {"'x'", "i32", "f32"});
}

const Family kFamily("softmax", fill);

}  // namespace
}  // namespace atb::test
