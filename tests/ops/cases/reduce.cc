// Reduce, CumSum and Pooling.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

using enum ReduceOp;

bool finds_position(ReduceOp op) { return op == kArgMax || op == kArgMin; }

Estimate reduce_reals(ReduceOp op, const Doubles& values) {
  if (op == kMax) return {std::accumulate(values.begin(), values.end(), -kInf, max_or_nan)};
  if (op == kMin) return {std::accumulate(values.begin(), values.end(), kInf, min_or_nan)};
  if (op == kProduct) {
    const double product = std::accumulate(values.begin(), values.end(), 1.0, std::multiplies());
    return {product, std::abs(product) * kRounding * static_cast<double>(values.size())};
  }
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
  if (op == kProduct) {
    std::uint64_t product = 1;
    for (const std::int64_t value : values) product *= static_cast<std::uint64_t>(value);
    return static_cast<std::int64_t>(product);
  }
  if (values.empty()) {
    const bool is_signed = type == kI8 || type == kI16 || type == kI32 || type == kI64;
    const std::int64_t lowest = is_signed ? INT64_MIN >> (64 - 8 * size_of(type)) : 0;
    if (op == kMax) return lowest;
    return op == kMin ? ~lowest : 0;
  }
  if (op == kMax) return std::ranges::max(values);
  if (op == kMin) return std::ranges::min(values);
  if (op == kArgMax) return std::ranges::max_element(values) - values.begin();
  if (op == kArgMin) return std::ranges::min_element(values) - values.begin();
  __int128_t sum = 0;
  for (const std::int64_t value : values) sum += value;
  return static_cast<std::int64_t>(op == kMean ? sum / std::ssize(values) : sum);
}

std::int64_t position_in(ReduceOp op, const Doubles& values) {
  const auto nan = std::ranges::find_if(values, [](double value) { return std::isnan(value); });
  const auto [least, greatest] =
      std::pair(std::ranges::min_element(values), std::ranges::max_element(values));
  return (nan != values.end() ? nan : op == kArgMax ? greatest : least) - values.begin();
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
  const Integers listed = in[1].defined() ? to_integers(in[1]) : param.axes;
  Integers axes;
  Dims shape;
  for (std::int64_t axis = 0; axis < std::ssize(x.shape()); ++axis) {
    const auto is_this = [&](std::int64_t each) { return from_end(each, x.rank()) == axis; };
    const bool reduced = listed.empty() || std::ranges::any_of(listed, is_this);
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
    } else if (finds_position(param.op)) {
      exact.push_back(position_in(param.op, group_of(reals, start, members)));
    } else {
      estimates.push_back(reduce_reals(param.op, group_of(reals, start, members)));
    }
  }
  const DataType type = finds_position(param.op) ? kI64 : x.dtype();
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
    if (!finds_position(op)) t.add(reduce, {op, {1}}, {t.bits(type, {3, 0})});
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
  if (!finds_position(op)) t.add(reduce, {op, {0}, true}, {t.random({0, 67})});
}

/// Of factors near 1, or odd ones, so that no product is lost to 0 or to infinity.
void add_products(Table& t) {
  for (const Integers& axes : std::vector<Integers>{{}, {0}, {-1}, {2, 0}}) {
    for (const DataType type : kFloats) {
      t.add(reduce, {kProduct, axes}, {t.random(type, {3, 5, 67}, -1.1, -0.9)});
    }
    for (const DataType type : kIntegers) {
      t.add(reduce, {kProduct, axes}, {from_integers(type, {3, 5, 67}, {3, -5, 1, 127, 7, -1, 9})});
    }
  }
  t.add(reduce, {kProduct}, {t.random(kF32, {20001}, 0.99, 1.01)});
  t.add(reduce, {kProduct, {1}}, {t.random_with({3, 5}, 7, kNan)});
  for (const DataType type : {kF32, kI64}) t.add(reduce, {kProduct, {1}}, {t.random(type, {3, 0})});
}

void fill_reduce(Table& t) {
  for (const ReduceOp op : {kSum, kMean, kMax, kMin, kArgMax, kArgMin}) add_reductions(t, op);
  add_products(t);
  for (const DataType index : kIndices) {
    t.add(reduce, {kSum, {0}}, {t.random({3, 5, 7}), list({-1, 1}, index)});
    t.add(reduce, {kSum, {0}, true}, {t.random({3, 5, 7}), list({}, index)});
  }

  const Tensor x = t.random({2, 3});
  t.refuse(ReduceParam{.axes = {2}}, {x}, {"axis", "2"});
  t.refuse(ReduceParam{.axes = {-3}}, {x}, {"axis", "-3"});
  t.refuse(ReduceParam{.axes = {INT64_MIN}}, {x}, {"axis"});
  t.refuse(ReduceParam{.axes = {1, -1}}, {x}, {"ax", "1"});
  t.refuse(ReduceParam{kArgMax, {1}}, {t.random({2, 0})}, {"[2, 0]"});
  t.refuse(ReduceParam{kArgMin}, {t.random({2, 0})}, {"[2, 0]", "arg_min"});
  t.refuse(ReduceParam{}, {x, list({2})}, {"axis", "2"});
  t.refuse(ReduceParam{kSum}, {t.bits(kBool, {2})}, {"bool"});
  t.refuse(ReduceParam{kProduct}, {t.bits(kBool, {2})}, {"bool"});
  t.refuse(ReduceParam{}, {t.random(kF64, {2})}, {"'x'", "f64"});
}

Outputs cum_sum(const CumSumParam& param, const Inputs& in) {
  const Tensor& x = in[0];
  const std::int64_t axis = in[1].defined() ? to_integers(in[1])[0] : param.axis;
  auto [starts, members] =
      groups_along(x.shape(), x.rank() == 0 ? Integers() : Integers{from_end(axis, x.rank())});
  if (param.reverse) std::ranges::reverse(members);
  const Doubles reals = to_doubles(x);
  const Integers integers = is_real(x.dtype()) ? Integers(reals.size()) : to_integers(x);
  std::vector<Estimate> estimates(reals.size());
  Integers exact(reals.size());
  for (const std::int64_t start : starts) {
    Estimate sum;
    std::uint64_t wrapped = 0;
    for (const std::int64_t member : members) {
      const auto at = static_cast<std::size_t>(start + member);
      const Estimate next{sum.value + reals[at],
                          sum.error + 2 * kRounding * std::abs(sum.value + reals[at])};
      const std::uint64_t next_wrapped = wrapped + static_cast<std::uint64_t>(integers[at]);
      estimates[at] = param.exclusive ? sum : next;
      exact[at] = static_cast<std::int64_t>(param.exclusive ? wrapped : next_wrapped);
      sum = next;
      wrapped = next_wrapped;
    }
  }
  return {is_real(x.dtype()) ? within(x.dtype(), x.shape(), estimates)
                             : exactly(from_integers(x.dtype(), x.shape(), exact))};
}

void fill_cum_sum(Table& t) {
  for (const std::int64_t axis : {0, 1, -1}) {
    for (const bool exclusive : {false, true}) {
      for (const bool reverse : {false, true}) {
        t.add(cum_sum, {axis, exclusive, reverse}, {t.random({3, 5, 67})});
        t.add(cum_sum, {axis, exclusive, reverse}, {t.bits(kI32, {4, 1, 3})});
      }
    }
    for (const DataType type : kFloats) t.add(cum_sum, {axis}, {t.random(type, {5, 7})});
    for (const DataType type : kIntegers) t.add(cum_sum, {axis}, {t.bits(type, {5, 7})});
    t.add(cum_sum, {axis}, {t.random({67, 601})});
    t.add(cum_sum, {axis}, {t.random_with({5, 7}, 17, kNan)});
    t.add(cum_sum, {axis}, {t.random(kI64, {0, 3})});
    t.add(cum_sum, {axis}, {broadcast_to(t.random({7}), {5, 7})});
  }
  t.add(cum_sum, {}, {t.random({})});
  t.add(cum_sum, {}, {t.random({5, 7}), list({0})});
  t.add(cum_sum, {}, {t.random({5, 7}), from_integers(kI64, {}, {-2})});

  const Tensor x = t.random({2, 3});
  t.refuse(CumSumParam{2}, {x}, {"axis", "2"});
  t.refuse(CumSumParam{}, {x, list({-3})}, {"axis", "-3"});
  t.refuse(CumSumParam{}, {x, list({0, 1})}, {"axis", "[2]", "one element"});
  t.refuse(CumSumParam{}, {t.bits(kBool, {2})}, {"'x'", "bool"});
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
const Family kCumSum("cum_sum", fill_cum_sum);
const Family kPooling("pooling", fill_pooling);

}  // namespace
}  // namespace atb::test
