#include "tests/ops/table.h"

namespace atb::test {
namespace {

Outputs range(const RangeParam& /*param*/, const Inputs& in) {
  if (in[0].dtype() == kF32) {
    const double start = to_doubles(in[0])[0];
    const double end = to_doubles(in[1])[0];
    const double step = to_doubles(in[2])[0];
    Doubles y;
    const auto next = [&] { return start + step * static_cast<double>(y.size()); };
    while (step > 0 ? next() < end : next() > end) y.push_back(next());
    return {exactly(from_doubles(kF32, {std::ssize(y)}, y))};
  }
  const std::int64_t end = to_integers(in[1])[0];
  const std::int64_t step = to_integers(in[2])[0];
  Integers y;
  for (__int128_t at = to_integers(in[0])[0]; step > 0 ? at < end : at > end; at += step) {
    y.push_back(static_cast<std::int64_t>(at));
  }
  return {exactly(list(y, in[0].dtype()))};
}

Inputs scalars(DataType type, const Doubles& values) {
  Inputs inputs;
  for (const double value : values) inputs.push_back(from_doubles(type, {}, {value}));
  return inputs;
}

Inputs lists(std::int64_t start, std::int64_t end, std::int64_t step) {
  return {list({start}, kI64), list({end}, kI64), list({step}, kI64)};
}

void fill(Table& t) {
  for (const DataType type : {kF32, kI16, kI32, kI64}) {
    for (const Doubles& values : std::vector<Doubles>{
             {1, 7, 2}, {1, 8, 2}, {10, 4, -3}, {3, 3, 1}, {3, 2, 5}, {3, 4, -5}, {-3e4, 3e4, 3}}) {
      t.add(range, {}, scalars(type, values));
    }
  }
  t.add(range, {}, scalars(kF32, {-1, 1, 0.3}));
  t.add(range, {}, lists(INT64_MIN, INT64_MAX, INT64_MAX));
  t.add(range, {}, lists(INT64_MAX, INT64_MIN, INT64_MIN));
  t.add(range, {}, lists(INT64_MAX - 3, INT64_MAX, 1));

  const RangeParam plain;
  t.refuse(plain, lists(0, 5, 0), {"step", "0"});
  t.refuse(plain, lists(INT64_MIN, INT64_MAX, 1), {"2^47"});
  t.refuse(plain, scalars(kF32, {0, 1e30, 1e-30}), {"2^47"});
  t.refuse(plain, scalars(kF32, {0, kNan, 1}), {"finite"});
  t.refuse(plain, scalars(kF32, {0, kInf, 1}), {"finite"});
  t.refuse(plain, {list({0}), list({4, 5}), list({1})}, {"'end'", "[2]"});
  t.refuse(plain, {list({0}), list({4}, kI64), list({1})}, {"'end'", "i64", "i32"});
}

const Family kFamily("range", fill);

}  // namespace
}  // namespace atb::test
