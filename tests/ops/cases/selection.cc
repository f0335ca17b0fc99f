// TopK, and Sample where its result is certain. sampling_test.cc has the rest.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

Outputs top_k(const TopKParam& param, const Inputs& in) {
  const Doubles x = to_doubles(in[0]);
  const std::int64_t axis = from_end(param.axis, in[0].rank());
  Dims shape = in[0].shape();
  shape[axis] = in[1].defined() ? to_integers(in[1])[0] : param.k;
  const Groups from = groups_along(in[0].shape(), {axis});
  const Groups to = groups_along(shape, {axis});
  Doubles values(count_of(shape));
  Integers indices(values.size());
  const auto less = [](double a, double b) { return std::isnan(b) ? !std::isnan(a) : a < b; };
  for (std::size_t g = 0; g < to.starts.size() && !values.empty(); ++g) {
    const auto at = [&](std::int64_t i) { return x[from.starts[g] + from.members[i]]; };
    Integers order(from.members.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, [&](std::int64_t a, std::int64_t b) {
      if (!less(at(a), at(b)) && !less(at(b), at(a))) return a < b;
      return param.smallest ? less(at(a), at(b)) : less(at(b), at(a));
    });
    for (std::size_t i = 0; i < to.members.size(); ++i) {
      values[to.starts[g] + to.members[i]] = at(order[i]);
      indices[to.starts[g] + to.members[i]] = order[i];
    }
  }
  return {exactly(from_doubles(in[0].dtype(), shape, values)),
          exactly(from_integers(kI64, shape, indices))};
}

/// The first greatest logit of each row, after the penalty.
Outputs greedy(const SampleParam& /*param*/, const Inputs& in) {
  const std::int64_t rows = in[0].shape()[0];
  const Doubles penalties = values_as(in[5], {rows}, 1);
  Integers ids;
  for (std::int64_t row = 0; row < rows; ++row) {
    const Doubles logits = to_doubles(rows_of(in[0], row, row + 1));
    Doubles scores = logits;
    for (const std::int64_t id :
         in[8].defined() ? to_integers(rows_of(in[8], row, row + 1)) : Integers()) {
      if (id < 0) break;
      scores[id] = logits[id] * (logits[id] < 0 ? penalties[row] : 1 / penalties[row]);
    }
    const auto best = std::ranges::max_element(scores);
    const bool has_nan = std::ranges::any_of(scores, [](double x) { return std::isnan(x); });
    ids.push_back(has_nan || *best == -kInf ? -1 : best - scores.begin());
  }
  return {exactly(from_integers(kI32, {rows}, ids))};
}

void fill_top_k(Table& t) {
  const Tensor special =
      from_doubles(kF32, {11}, {0, -0.0, kNan, 1, -kInf, kInf, kNan, 1, 0, -1, -0.0});
  for (const bool smallest : {false, true}) {
    for (const DataType type : kFloats) t.add(top_k, {7, -1, smallest}, {t.random(type, {3, 400})});
    for (const std::int64_t axis : {0, 1, -1})
      t.add(top_k, {3, axis, smallest}, {t.random({4, 5, 6})});
    for (const std::int64_t k : {0, 1, 2, 4, 7, 11}) t.add(top_k, {k, 0, smallest}, {special});
  }
  for (const DataType type : kIndices) t.add(top_k, {}, {t.random({131, 257}), list({5}, type)});
  t.add(top_k, {7000}, {t.random({2, 9000})});
  t.add(top_k, {}, {t.random({0, 3})});

  t.refuse(TopKParam{4}, {t.random({2, 3})}, {"k is 4", "0 to 3"});
  t.refuse(TopKParam{-1}, {t.random({2, 3})}, {"k is -1"});
  t.refuse(TopKParam{}, {t.random({})}, {"axis"});
  t.refuse(TopKParam{}, {t.random({2, 3}), list({1, 1})}, {"k", "one element"});
}

void fill_sample(Table& t) {
  const auto each = [](double value) { return from_doubles(kF32, {}, {value}); };
  const Tensor none;
  const Tensor seeds = t.bits(kI64, {5});
  for (const DataType type : kFloats) t.add(greedy, {}, {t.random(type, {5, 1003}), each(0)});
  for (const std::int64_t size : {1, 7, 5000}) {
    const Tensor logits = t.random(kF32, {5, size}, -20, 20);
    t.add(greedy, {}, {logits, each(1e-38), none, none, none, none, seeds});
    t.add(greedy, {}, {logits, none, list({1}, kI64), none, none, none, seeds, seeds});
    t.add(greedy, {}, {logits, t.random(kF32, {5}, 0.5, 2), none, each(0), none, none, seeds});
    t.add(greedy, {}, {logits, each(2), none, none, each(1), none, none, seeds});
  }
  const Tensor history = from_integers(kI32, {3, 4}, {0, 0, 0, 0, -1, 0, 9, 9, 0, 1, -1, 2});
  for (const double sign : {1, -1}) {
    const Tensor logits = from_doubles(kF32, {3, 3}, {2 + 3 * sign, 1 + 3 * sign, 3 * sign});
    t.add(greedy, {},
          {logits, each(0), none, none, none, from_doubles(kF32, {3}, {1.1, 3, 4}), none, none,
           history});
  }
  for (const double temperature : {0, 1}) {
    const Doubles rows{1, kNan, 3, -kInf, -kInf, -kInf, 0, kInf, kInf, -kInf, -kInf, -3e38};
    t.add(greedy, {}, {from_doubles(kF32, {4, 3}, rows), each(temperature)});
  }
  t.add(greedy, {}, {t.random({0, 4})});

  const SampleParam plain;
  const Tensor logits = t.random({2, 4});
  t.refuse(plain, {t.random({4})}, {"logits", "[n, V]"});
  t.refuse(plain, {t.random({2, 0})}, {"logits", "from 1"});
  t.refuse(plain, {logits, t.random({3})}, {"temperature", "[2]"});
  const auto out_of_range = [&](std::size_t i, const Tensor& tensor,
                                const std::string& name) -> BadCall& {
    Inputs inputs(i + 1);
    inputs.front() = logits;
    inputs.back() = tensor;
    BadCall& call = t.refuse(plain, inputs, {name});
    call.bad_index = true;
    return call;
  };
  out_of_range(1, from_doubles(kF32, {2}, {1, -1}), "row 1: temperature");
  out_of_range(1, each(kNan), "temperature");
  out_of_range(2, list({-1}, kI64), "top_k");
  out_of_range(3, each(1.5), "top_p");
  out_of_range(4, each(-0.5), "min_p");
  out_of_range(5, each(0), "repetition_penalty");
  out_of_range(8, from_integers(kI32, {2, 1}, {0, 4}), "history has 4");
  out_of_range(8, list({0, 1}), "[2, H]").bad_index = false;
}

const Family kTopK("top_k", fill_top_k);
const Family kSample("sample", fill_sample);

}  // namespace
}  // namespace atb::test
