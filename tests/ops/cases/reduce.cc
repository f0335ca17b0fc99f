// Reduce and Pooling.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

using enum ReduceOp;

Estimate reduce_reals(ReduceOp op, const Doubles& values) {
  if (op == kMax) return {std::accumulate(values.begin(), values.end(), -kInf, max_or_nan)};
  if (op == kMin) return {std::accumulate(values.begin(), values.end(), kInf, min_or_nan)};
  double sum = 0;
  double magnitude = 0;
  for (const double value : values) {
    sum += value;
    magnitude += std::abs(value);
  }
  const double divisor = op == kMean ? static_cast<double>(values.size()) : 1;
  return {sum / divisor, sum_error(std::ssize(values), magnitude) / divisor};
}

std::int64_t reduce_integers(ReduceOp op, DataType type, const Integers& values) {
  if (values.empty()) {
    const bool is_signed = type == kI8 || type == kI16 || type == kI32 || type == kI64;
    const std::int64_t lowest = is_signed ? INT64_MIN >> (64 - 8 * size_of(type)) : 0;
    if (op == kMax) return lowest;
    return op == kMin ? ~lowest : 0;
  }
  if (op == kMax) return std::ranges::max(values);
  if (op == kMin) return std::ranges::min(values);
  if (op == kArgMax) return std::ranges::max_element(values) - values.begin();
  __int128_t sum = 0;
  for (const std::int64_t value : values) sum += value;
  return static_cast<std::int64_t>(op == kMean ? sum / std::ssize(values) : sum);
}

std::int64_t arg_max(const Doubles& values) {
  const auto nan = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
  return (nan != values.end() ? nan : std::ranges::max_element(values)) - values.begin();
}

template <class T>
std::vector<T> group_of(const std::vector<T>& all, std::int64_t start, const Integers& members) {
  std::vector<T> group;
  group.reserve(members.size());
  for (const std::int64_t member : members) group.push_back(all[start + member]);
  return group;
}

Outputs reduce(const ReduceParam& param, const Inputs& in) {
  const Tensor& x = in[0];
  Integers axes;
  Dims shape;
  for (std::int64_t axis = 0; axis < std::ssize(x.shape()); ++axis) {
    const auto is_this = [&](std::int64_t each) { return from_end(each, x.rank()) == axis; };
    const bool reduced = param.axes.empty() || std::ranges::any_of(param.axes, is_this);
    if (reduced) axes.push_back(axis);
    if (!reduced || param.keep_dims) shape.push_back(reduced ? 1 : x.shape()[axis]);
  }
  const auto [starts, members] = groups_along(x.shape(), axes);
  const Doubles reals = to_doubles(x);
  const Integers integers = is_real(x.dtype()) ? Integers() : to_integers(x);
  std::vector<Estimate> estimates;
  Integers exact;
  for (const std::int64_t start : starts) {
    if (!is_real(x.dtype())) {
      exact.push_back(reduce_integers(param.op, x.dtype(), group_of(integers, start, members)));
    } else if (param.op == kArgMax) {
      exact.push_back(arg_max(group_of(reals, start, members)));
    } else {
      estimates.push_back(reduce_reals(param.op, group_of(reals, start, members)));
    }
  }
  const DataType type = param.op == kArgMax ? kI64 : x.dtype();
  return {is_real(type) ? within(type, shape, estimates)
                        : exactly(from_integers(type, shape, exact))};
}

void add_reductions(Table& t, ReduceOp op) {
  for (const Integers& axes :
       std::vector<Integers>{{}, {0}, {1}, {-1}, {0, 1}, {1, 2}, {2, 0}, {-3, -2, -1}}) {
    t.add(reduce, {op, axes, axes.size() == 1}, {t.random({3, 5, 67})});
    t.add(reduce, {op, axes, axes.size() != 1}, {t.random(kI32, {4, 1, 3}, -3, 3)});
  }
  for (const DataType type : kAllTypes) {
    if (type == kF64 || (type == kBool && op != kMax && op != kMin)) continue;
    const Tensor x = is_real(type) ? t.random(type, {19, 67}) : t.bits(type, {19, 67});
    t.add(reduce, {op, {0}}, {x});
    t.add(reduce, {op, {1}}, {x});
    if (op != kArgMax) t.add(reduce, {op, {1}}, {t.bits(type, {3, 0})});
  }
  for (const std::int64_t axis : {0, 1}) {
    for (const double odd : {kNan, kInf, -kInf}) {
      // First, last and in between; twice in one row and in one column.
      Doubles values = to_doubles(t.random({19, 67}));
      for (const int at : {0, 67 + 66, 2 * 67 + 20, 2 * 67 + 41, 18 * 67 + 41}) values[at] = odd;
      t.add(reduce, {op, {axis}}, {from_doubles(kF32, {19, 67}, values)});
    }
    t.add(reduce, {op, {axis}}, {from_doubles(kF32, {19, 67}, {-kInf})});
    t.add(reduce, {op, {axis}}, {from_doubles(kF32, {19, 67}, {-3, -1, -2, -1})});
    t.add(reduce, {op, {axis}}, {t.random({211, 331})});
    // The sum passes the largest f16, but the mean does not.
    t.add(reduce, {op, {axis}}, {t.random(kF16, {19, 67}, 30000, 60000)});
  }
  t.add(reduce, {op}, {t.random({})});
  t.add(reduce, {op}, {t.random({70001})});
  t.add(reduce, {op, {0}}, {t.random({9001, 3})});
  t.add(reduce, {op, {1}}, {t.random({0, 3})});
  t.add(reduce, {op, {1, 3, 5, 7}}, {t.random({2, 2, 1, 3, 2, 2, 2, 3})});
  t.add(reduce, {op, {0}}, {broadcast_to(t.random({67}), {5, 67})});
  if (op != kArgMax) t.add(reduce, {op, {0}, true}, {t.random({0, 67})});
}

void fill_reduce(Table& t) {
  for (const ReduceOp op : {kSum, kMean, kMax, kMin, kArgMax}) add_reductions(t, op);

  const Tensor x = t.random({2, 3});
  t.refuse(ReduceParam{.axes = {2}}, {x}, {"axis", "2"});
  t.refuse(ReduceParam{.axes = {-3}}, {x}, {"axis", "-3"});
  t.refuse(ReduceParam{.axes = {INT64_MIN}}, {x}, {"axis"});
  t.refuse(ReduceParam{.axes = {1, -1}}, {x}, {"ax", "1"});
  t.refuse(ReduceParam{kArgMax, {1}}, {t.random({2, 0})}, {"[2, 0]"});
  t.refuse(ReduceParam{kSum}, {t.bits(kBool, {2})}, {"bool"});
  t.refuse(ReduceParam{}, {t.random(kF64, {2})}, {"'x'", "f64"});
}

Outputs pooling(const PoolingParam& param, const Inputs& in) {
  const std::int64_t hidden = in[0].shape()[1];
  const Integers offsets = in[1].defined() ? to_integers(in[1]) : Integers{0, in[0].shape()[0]};
  const Doubles x = to_doubles(in[0]);
  std::vector<Estimate> y;
  for (std::size_t s = 0; s + 1 < offsets.size(); ++s) {
    const Integers rows = element_offsets({offsets[s + 1] - offsets[s]}, {hidden});
    for (std::int64_t i = 0; i < hidden; ++i) {
      const Doubles column = group_of(x, offsets[s] * hidden + i, rows);
      if (column.empty()) {
        y.emplace_back();
      } else if (param.mode == PoolingMode::kFirst || param.mode == PoolingMode::kLast) {
        y.push_back({param.mode == PoolingMode::kFirst ? column.front() : column.back()});
      } else {
        y.push_back(reduce_reals(param.mode == PoolingMode::kMax ? kMax : kMean, column));
      }
    }
  }
  return {within(in[0].dtype(), {std::ssize(offsets) - 1, hidden}, y)};
}

void fill_pooling(Table& t) {
  for (const PoolingMode mode :
       {PoolingMode::kMean, PoolingMode::kFirst, PoolingMode::kLast, PoolingMode::kMax}) {
    for (const DataType type : kFloats) {
      t.add(pooling, {mode}, {t.random(type, {25, 67}), offsets_of({0, 5, 1, 0, 19, 0})});
      t.add(pooling, {mode}, {t.random(type, {9, 3}, -60000, -30000)});
    }
    t.add(pooling, {mode}, {t.random_with({6, 67}, 3 * 67 + 66, kNan), offsets_of({2, 3, 1})});
    t.add(pooling, {mode}, {t.random({0, 5})});
    t.add(pooling, {mode}, {t.random({0, 5}), offsets_of({})});
    t.add(pooling, {mode}, {t.random({4, 0}), offsets_of({1, 3})});
    t.add(pooling, {mode}, {t.random({3, 67}), offsets_of({1, 1, 1})});
    t.add(pooling, {mode}, {t.random({400, 131}), offsets_of({300, 1, 40, 59})});
    t.add(pooling, {mode}, {t.random({7, 4099}), offsets_of({3, 4})});
  }

  const PoolingParam plain;
  const Tensor x = t.random({6, 4});
  t.refuse(plain, {t.random({6})}, {"'x'", "[6]"});
  t.refuse(plain, {t.random(kI32, {6, 4})}, {"'x'", "i32"});
  t.refuse(plain, {x, t.random(kI32, {2, 2})}, {"offsets", "[2, 2]"});
  t.refuse(plain, {x, list({0, 2, 7})}, {"offsets", "7", "6"}).bad_index = true;
  t.refuse(plain, {x, list({0, 4, 3, 6})}, {"offsets", "3"}).bad_index = true;
  t.refuse(plain, {x, list({0, INT32_MAX, INT32_MIN, 6})}, {"offsets"}).bad_index = true;
  t.refuse(plain, {x, list({-1, 6})}, {"offsets", "-1"}).bad_index = true;
}

const Family kReduce("reduce", fill_reduce);
const Family kPooling("pooling", fill_pooling);

}  // namespace
}  // namespace atb::test
