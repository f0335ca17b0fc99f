// Concat and Split.
#include <algorithm>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

Tensor part_along(const Tensor& whole, std::size_t axis, std::int64_t first, std::int64_t size) {
  Dims shape = whole.shape();
  shape[axis] = size;
  return view(whole, shape, whole.strides(), first * whole.strides()[axis]);
}

Outputs concat(const ConcatParam& param, const Inputs& in) {
  const std::size_t axis = from_end(param.axis, in[0].rank());
  Dims shape = in[0].shape();
  shape[axis] = 0;
  for (const Tensor& part : in) shape[axis] += part.shape()[axis];
  const Tensor y = Tensor::empty(in[0].dtype(), shape);
  std::int64_t first = 0;
  for (const Tensor& part : in) {
    copy_elements(part, part_along(y, axis, first, part.shape()[axis]));
    first += part.shape()[axis];
  }
  return {exactly(y)};
}

Outputs split(const SplitParam& param, const Inputs& in) {
  const std::size_t axis = from_end(param.axis, in[0].rank());
  const std::int64_t total = in[0].shape()[axis];
  const Integers sizes = in[1].defined() ? to_integers(in[1]) : param.sizes;
  const std::int64_t parts = sizes.empty() ? param.parts : std::ssize(sizes);
  Outputs outputs;
  std::int64_t first = 0;
  for (std::int64_t i = 0; i < parts; ++i) {
    const std::int64_t size =
        sizes.empty() ? std::min((total + parts - 1) / parts, total - first) : sizes[i];
    outputs.push_back(exactly(part_along(in[0], axis, first, size)));
    first += size;
  }
  return outputs;
}

void add_concats(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(concat, {-1}, {t.bits(type, {3, 67}), t.bits(type, {3, 1}), t.bits(type, {3, 9})});
  }
  t.add(concat, {0}, {t.random({2, 3, 5}), t.random({0, 3, 5}), t.random({1, 3, 5})});
  t.add(concat, {1}, {t.random({2, 3, 5}), t.random({2, 4, 5})});
  t.add(concat, {1}, {t.random({0, 3}), t.random({0, 2})});
  t.add(concat, {0}, {t.random({0}), t.random({67})});
  t.add(concat, {0}, {t.random({3, 5})});
  t.add(concat, {1}, {t.random({211, 300}), t.random({211, 31})});
  t.add(concat, {0}, {broadcast_to(t.random({5}), {3, 5}), t.random({1, 5})});
  Inputs many;
  for (std::int64_t i = 0; i < 70; ++i) many.push_back(t.random({2, i % 3}));
  t.add(concat, {1}, many);

  const Tensor x = t.random({2, 3});
  t.refuse(ConcatParam{}, {}, {"1", "0"});
  t.refuse(ConcatParam{}, {x, t.random({2, 4})}, {"[2, 3]", "[2, 4]"});
  t.refuse(ConcatParam{}, {x, t.random({3})}, {"[2, 3]", "[3]"});
  t.refuse(ConcatParam{}, {x, t.random(kF16, {2, 3})}, {"f32", "f16"});
  t.refuse(ConcatParam{}, {x, Tensor()}, {"absent"});
  t.refuse(ConcatParam{2}, {x, x}, {"axis", "2"});
  t.refuse(ConcatParam{}, {t.random({}), t.random({})}, {"axis"});
}

void add_splits(Table& t) {
  for (const DataType type : kAllTypes) t.add(split, {-1, {67, 1, 9}}, {t.bits(type, {3, 77})});
  const Tensor x = t.random({5, 7, 3});
  for (const std::int64_t parts : {1, 2, 3, 5, 7, 9}) t.add(split, {1, {}, parts}, {x});
  t.add(split, {0, {2, 0, 3}}, {x});
  t.add(split, {0, {4, 1}, 2}, {x});
  for (const DataType index : kIndices) {
    t.add(split, {.axis = 1, .parts = 2}, {x, list({1, 6}, index)});
    t.add(split, {2, {1, 2}}, {x, list({3, 0}, index)});
  }
  t.add(split, {.parts = 2}, {t.random({0, 3})});
  t.add(split, {.axis = 1, .parts = 3}, {t.random({211, 331})});

  t.refuse(SplitParam{}, {x}, {"parts", "sizes"});
  t.refuse(SplitParam{.parts = -2}, {x}, {"parts", "-2"});
  t.refuse(SplitParam{0, {2, 2}}, {x}, {"sizes", "5"});
  t.refuse(SplitParam{0, {6, -1}}, {x}, {"sizes"});
  t.refuse(SplitParam{0, {INT64_MAX, INT64_MAX, 7}}, {x}, {"sizes"});
  t.refuse(SplitParam{0, {2, 3}, 3}, {x}, {"parts", "3"});
  t.refuse(SplitParam{.parts = 2}, {x, list({1, 1, 3})}, {"sizes", "2"});
  t.refuse(SplitParam{.axis = 3, .parts = 2}, {x}, {"axis", "3"});
}

void fill(Table& t) {
  add_concats(t);
  add_splits(t);
}

const Family kFamily("concat", fill);

}  // namespace
}  // namespace atb::test
