// Transpose, Reshape, Squeeze, Unsqueeze, Expand and Slice.
#include <algorithm>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

/// An input that replaces a param, or else the param.
Integers given_or(const Tensor& input, const Integers& param) {
  return input.defined() ? to_integers(input) : param;
}

Outputs transpose(const TransposeParam& param, const Inputs& in) {
  const Tensor& x = in[0];
  Dims shape;
  Dims strides;
  for (std::size_t i = 0; i < x.rank(); ++i) {
    const std::size_t axis =
        param.perm.empty() ? x.rank() - 1 - i : from_end(param.perm[i], x.rank());
    shape.push_back(x.shape()[axis]);
    strides.push_back(x.strides()[axis]);
  }
  return {exactly(view(x, shape, strides))};
}

void add_transposes(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(transpose, {}, {t.bits(type, {67, 35})});
    t.add(transpose, {{1, 0, 2}}, {t.bits(type, {3, 5, 7})});
  }
  Integers perm = {0, 1, 2, 3};
  do {
    t.add(transpose, {perm}, {t.random({3, 9, 2, 17})});
  } while (std::ranges::next_permutation(perm).found);
  for (const Dims& shape : std::vector<Dims>{
           {}, {5}, {0, 3}, {1, 67}, {8, 8}, {64, 32}, {33, 33}, {259, 263}, {2, 9001}}) {
    t.add(transpose, {}, {t.random(shape)});
  }
  t.add(transpose, {{-1, 0, -2}}, {t.random({3, 5, 7})});
  t.add(transpose, {{0, 2, 1}}, {t.bits(kF16, {5, 131, 97})});
  t.add(transpose, {{7, 0, 5, 2, 3, 4, 1, 6}}, {t.random({2, 3, 1, 2, 2, 3, 2, 2})});
  t.add(transpose, {}, {broadcast_to(t.random({19}), {17, 19})});

  const Tensor x = t.random({2, 3});
  t.refuse(TransposeParam{{0}}, {x}, {"perm", "[2, 3]"});
  t.refuse(TransposeParam{{1, 1}}, {x}, {"1"});
  t.refuse(TransposeParam{{0, 2}}, {x}, {"2"});
  t.refuse(TransposeParam{{0, 1, 2, 3, 4, 5, 6, 7, 8}}, {x}, {"perm"});
}

Outputs reshape(const ReshapeParam& param, const Inputs& in) {
  Dims shape = given_or(in[1], param.shape);
  for (std::size_t i = 0; i < shape.size(); ++i) {
    if (shape[i] == 0 && !param.allow_zero) shape[i] = in[0].shape()[i];
  }
  for (std::int64_t& size : shape) {
    if (size == -1) size = in[0].size() / -count_of(shape);
  }
  return {exactly(view(clone(in[0]), shape, row_major_strides(shape)))};
}

void add_reshapes(Table& t) {
  for (const DataType type : kAllTypes) t.add(reshape, {{67, 3}}, {t.bits(type, {3, 67})});
  for (const Integers& shape : std::vector<Integers>{{24},
                                                     {-1},
                                                     {2, 3, 4},
                                                     {-1, 4},
                                                     {0, -1},
                                                     {2, 0, 2, 2},
                                                     {4, 6},
                                                     {1, 2, 1, 3, 2, 1, 2, 1}}) {
    t.add(reshape, {shape}, {t.random({2, 3, 4})});
  }
  for (const DataType index : kIndices) {
    t.add(reshape, {{5}}, {t.random({2, 3, 4}), list({0, -1, 2}, index)});
  }
  t.add(reshape, {{-1, 4}, true}, {t.random({2, 3, 4})});
  t.add(reshape, {{3, 0}, true}, {t.random({0, 2})});
  t.add(reshape, {{-1, 3}}, {t.random({0, 2})});
  t.add(reshape, {}, {t.random({1, 1})});
  t.add(reshape, {{1}}, {t.random({1}), list({})});
  t.add(reshape, {{1, -1}}, {t.random({})});
  t.add(reshape, {{-1}}, {broadcast_to(t.random({5}), {3, 5})});
  t.add(reshape, {{331, 211}}, {t.random({211, 331})});

  const Tensor x = t.random({2, 3});
  t.refuse(ReshapeParam{{4, 2}}, {x}, {"[2, 3]", "[4, 2]"});
  t.refuse(ReshapeParam{{4, -1}}, {x}, {"[2, 3]", "[4, -1]"});
  t.refuse(ReshapeParam{{-1, -1}}, {x}, {"-1"});
  t.refuse(ReshapeParam{{-2, -3}}, {x}, {"-2"});
  t.refuse(ReshapeParam{{2, 3, 0}}, {x}, {"[2, 3, 0]"});
  t.refuse(ReshapeParam{{0, -1}, true}, {t.random({0, 3})}, {"[0, -1]"});
  t.refuse(ReshapeParam{{1, 1, 1, 1, 1, 1, 1, 2, 3}}, {x}, {"8"});
  // The product of these wraps round to 6.
  t.refuse(ReshapeParam{{INT64_MAX, INT64_MAX, 6}}, {x}, {std::to_string(INT64_MAX)});
  t.refuse(ReshapeParam{}, {x, t.random({2})}, {"shape", "f32", "i64"});
  t.refuse(ReshapeParam{}, {x, from_integers(kI64, {1, 2}, {3, 2})}, {"shape", "[1, 2]"});
}

bool names(const Integers& axes, std::size_t axis, std::size_t rank) {
  return std::ranges::any_of(axes, [&](std::int64_t each) {
    return from_end(each, rank) == static_cast<std::int64_t>(axis);
  });
}

Outputs squeeze(const SqueezeParam& param, const Inputs& in) {
  const Integers axes = given_or(in[1], param.axes);
  const bool all = axes.empty() && !in[1].defined();
  Dims shape;
  for (std::size_t i = 0; i < in[0].rank(); ++i) {
    if (in[0].shape()[i] != 1 || !(all || names(axes, i, in[0].rank()))) {
      shape.push_back(in[0].shape()[i]);
    }
  }
  return {exactly(view(clone(in[0]), shape, row_major_strides(shape)))};
}

Outputs unsqueeze(const UnsqueezeParam& param, const Inputs& in) {
  const Integers axes = given_or(in[1], param.axes);
  const std::size_t rank = in[0].rank() + axes.size();
  Dims shape;
  for (std::size_t i = 0, next = 0; i < rank; ++i) {
    shape.push_back(names(axes, i, rank) ? 1 : in[0].shape()[next++]);
  }
  return {exactly(view(clone(in[0]), shape, row_major_strides(shape)))};
}

void add_squeezes(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(squeeze, {}, {t.bits(type, {1, 3, 1, 5})});
    t.add(unsqueeze, {{1}}, {t.bits(type, {3, 5})});
  }
  for (const Integers& axes : std::vector<Integers>{{}, {0}, {-2}, {2, 0}}) {
    t.add(squeeze, {axes}, {t.random({1, 0, 1, 5})});
    t.add(unsqueeze, {axes}, {t.random({3, 0})});
    for (const DataType index : kIndices) {
      t.add(squeeze, {{2}}, {t.random({1, 3, 1, 5}), list(axes, index)});
      t.add(unsqueeze, {{2}}, {t.random({3, 5}), list(axes, index)});
    }
  }
  t.add(squeeze, {}, {t.random({1, 1})});
  t.add(unsqueeze, {{-1, 0}}, {t.random({})});
  t.add(unsqueeze, {}, {t.random({3}), from_integers(kI64, {}, {-1})});

  const Tensor x = t.random({2, 1});
  t.refuse(SqueezeParam{{0}}, {x}, {"axis 0", "[2, 1]"});
  t.refuse(SqueezeParam{{2}}, {x}, {"axis", "2"});
  t.refuse(SqueezeParam{{1, -1}}, {x}, {"twice"});
  t.refuse(UnsqueezeParam{{3}}, {x}, {"[3]", "-3 to 2"});
  t.refuse(UnsqueezeParam{{INT64_MIN}}, {x}, {"axes"});
  t.refuse(UnsqueezeParam{{0, -4}}, {x}, {"[0, -4]", "different"});
  t.refuse(UnsqueezeParam{{0, 1, 2, 3, 4, 5, 6}}, {x}, {"9", "8"});
}

Outputs expand(const ExpandParam& param, const Inputs& in) {
  return {exactly(broadcast_to(in[0], broadcast(in[0].shape(), given_or(in[1], param.shape))))};
}

void add_expands(Table& t) {
  for (const DataType type : kAllTypes) t.add(expand, {{2, 3, 67}}, {t.bits(type, {3, 1})});
  for (const Integers& shape : std::vector<Integers>{{}, {1}, {4, 1}, {2, 1, 4, 5}, {0, 1}}) {
    t.add(expand, {shape}, {t.random({3, 1, 5})});
  }
  for (const DataType index : kIndices) t.add(expand, {{7}}, {t.random({5}), list({2, 1}, index)});
  t.add(expand, {{67}}, {t.random({})});
  t.add(expand, {{211, 331}}, {t.random({331})});

  const Tensor x = t.random({2, 3});
  t.refuse(ExpandParam{{2, 4}}, {x}, {"[2, 3]", "[2, 4]"});
  t.refuse(ExpandParam{{-1, 2, 3}}, {x}, {"-1"});
  t.refuse(ExpandParam{{1LL << 40, 1LL << 40, 1, 1}}, {x}, {"1099511627776"});
}

Outputs slice(const SliceParam& param, const Inputs& in) {
  const Integers starts = given_or(in[1], param.starts);
  const Integers ends = given_or(in[2], param.ends);
  const Integers axes = given_or(in[3], param.axes);
  const Integers steps = given_or(in[4], param.steps);
  Tensor y = in[0];
  for (std::size_t i = 0; i < starts.size(); ++i) {
    const std::size_t axis = axes.empty() ? i : from_end(axes[i], y.rank());
    const std::int64_t step = steps.empty() ? 1 : steps[i];
    const std::int64_t size = y.shape()[axis];
    const auto bound = [&](std::int64_t index) {
      const std::int64_t shift = step < 0 ? 1 : 0;
      return std::clamp(from_end(index, size), -shift, size - shift);
    };
    Integers taken;
    const std::int64_t end = bound(ends[i]);
    for (__int128_t at = bound(starts[i]); step < 0 ? at > end : at < end; at += step) {
      taken.push_back(static_cast<std::int64_t>(at));
    }
    Dims shape = y.shape();
    Dims strides = y.strides();
    shape[axis] = std::ssize(taken);
    if (taken.size() > 1) strides[axis] *= step;
    y = view(y, shape, strides, taken.empty() ? 0 : taken[0] * y.strides()[axis]);
  }
  return {exactly(y)};
}

void add_slices(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(slice, {{1, -1}, {4, 0}, {}, {1, -2}}, {t.bits(type, {5, 135})});
  }
  const Tensor line = t.random({7});
  for (const std::int64_t start : Integers{INT64_MIN, -7, -2, 0, 3, 7}) {
    for (const std::int64_t end : Integers{-8, -1, 0, 5, INT64_MAX}) {
      for (const std::int64_t step : {2, -1}) t.add(slice, {{start}, {end}, {}, {step}}, {line});
    }
  }
  const Tensor cube = t.random({4, 5, 6});
  t.add(slice, {{1}, {4}, {1}, {INT64_MAX}}, {cube});
  t.add(slice, {{3}, {0}, {1}, {INT64_MIN}}, {cube});
  t.add(slice, {{1, 2}, {-1, 9}, {-1, 0}}, {cube});
  t.add(slice, {{1}, {3}}, {cube});
  t.add(slice, {}, {cube});
  t.add(slice, {}, {t.random({})});
  t.add(slice, {{-1}, {INT64_MIN}, {}, {-1}}, {t.random({0, 3})});
  t.add(slice, {{-1}, {INT64_MIN}, {1}, {-1}}, {t.random({211, 331})});
  for (const DataType index : kIndices) {
    t.add(slice, {},
          {cube, list({5, 0}, index), list({0, 3}, index), list({2, 1}, index),
           list({-2, 2}, index)});
    t.add(slice, {{0}, {1}, {2}}, {cube, Tensor(), list({4}, index)});
  }

  t.refuse(SliceParam{{0}, {1}, {}, {0}}, {cube}, {"step", "0"});
  t.refuse(SliceParam{{0, 0}, {1}}, {cube}, {"starts", "ends"});
  t.refuse(SliceParam{{0}, {1}, {0, 1}}, {cube}, {"axes"});
  t.refuse(SliceParam{{0}, {1}, {3}}, {cube}, {"axis", "3"});
  t.refuse(SliceParam{{0, 0}, {1, 1}, {1, -2}}, {cube}, {"ax"});
  t.refuse(SliceParam{{0, 0}, {1, 1}}, {line}, {"ax"});
}

void fill(Table& t) {
  add_transposes(t);
  add_reshapes(t);
  add_squeezes(t);
  add_expands(t);
  add_slices(t);
}

const Family kFamily("views", fill);

}  // namespace
}  // namespace atb::test
