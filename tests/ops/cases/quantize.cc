#include <algorithm>
#include <cmath>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

constexpr std::array kQuantized = {kU8, kI8, kU16, kI16};

/// The element of a scale or zero point for each element of x, or zeros if it is absent.
template <class P>
Doubles spread(const P& param, const Tensor& source, const Dims& shape) {
  Doubles result(count_of(shape));
  if (!source.defined()) return result;
  const Doubles values = to_doubles(source);
  if (values.size() == 1) return Doubles(result.size(), values[0]);
  const auto axis = static_cast<std::size_t>(from_end(param.axis, shape.size()));
  const Dims strides = row_major_strides(shape);
  for (std::int64_t i = 0; i < std::ssize(result); ++i) {
    const auto position = [&](std::size_t along) { return i / strides[along] % shape[along]; };
    std::int64_t at = param.block_size == 0 ? position(axis) : 0;
    for (std::size_t each = 0; param.block_size != 0 && each < shape.size(); ++each) {
      at = at * source.shape()[each] + position(each) / (each == axis ? param.block_size : 1);
    }
    result[i] = values.at(at);
  }
  return result;
}

double lowest(DataType type) {
  return type == kU8 || type == kU16 ? 0 : -std::ldexp(0.5, 8 * static_cast<int>(size_of(type)));
}

double highest(DataType type) {
  return lowest(type) + std::ldexp(1.0, 8 * static_cast<int>(size_of(type))) - 1;
}

Outputs quantize(const QuantizeParam& param, const Inputs& in) {
  const Dims& shape = in[0].shape();
  const Doubles scale = spread(param, in[1], shape);
  const Doubles zero_point = spread(param, in[2], shape);
  Doubles y = to_doubles(in[0]);
  for (std::size_t i = 0; i < y.size(); ++i) {
    // A double has enough bits that rounding its quotient again gives that of f32.
    const double quotient = round_to(kF32, y[i] / scale[i]);
    const double steps = std::isnan(quotient) ? 0 : std::nearbyint(quotient);
    y[i] = std::clamp(steps + zero_point[i], lowest(param.to), highest(param.to));
  }
  return {exactly(from_doubles(param.to, shape, y))};
}

Outputs dequantize(const DequantizeParam& param, const Inputs& in) {
  const Dims& shape = in[0].shape();
  const Doubles scale = spread(param, in[1], shape);
  const Doubles zero_point = spread(param, in[2], shape);
  Doubles y = to_doubles(in[0]);
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = round_to(kF32, round_to(kF32, y[i] - zero_point[i]) * scale[i]);
  }
  return {exactly(from_doubles(in[1].dtype(), shape, y))};
}

struct Granularity {
  Dims x;
  Dims scale;
  std::int64_t axis = -1;
  std::int64_t block_size = 0;
};

/// A case of each operator that takes the `integer` type.
void add_both(Table& t, const Granularity& g, DataType integer, bool has_zero_point = true,
              DataType real = kF32, DataType scale_type = kF32) {
  const Tensor scale = t.random(scale_type, g.scale, 0.01, 0.1);
  const Tensor zero_point = has_zero_point ? t.bits(integer, g.scale) : Tensor();
  t.add(dequantize, {g.axis, g.block_size}, {t.bits(integer, g.x), scale, zero_point});
  if (integer == kI32) return;
  const double reach = highest(integer) / 32;
  t.add(quantize, {integer, g.axis, g.block_size},
        {t.random(real, g.x, -reach, reach), scale, zero_point});
}

void add_shapes(Table& t) {
  const Dims x{3, 5, 67};
  for (const Granularity& g : std::vector<Granularity>{
           {x, {}}, {x, {5}, 1}, {x, {67}}, {x, {3, 5, 3}, -1, 32}, {x, {3, 3, 67}, 1, 2}}) {
    for (const DataType integer : {kU8, kI8, kU16, kI16, kI32}) {
      for (const bool has_zero_point : {false, true}) add_both(t, g, integer, has_zero_point);
    }
  }
  for (const DataType real : kFloats) {
    for (const DataType scale : kFloats) add_both(t, {{2, 67}, {67}}, kI8, true, real, scale);
  }
  for (const std::int64_t length : {1, 2, 3, 4, 7, 8, 15, 16, 17, 31}) {
    add_both(t, {{3, length}, {3}, 0}, kI8);
    add_both(t, {{3, length}, {length}}, kU16);
    add_both(t, {{2, 67}, {2, (66 + length) / length}, 1, length}, kU8);
  }
  for (const Granularity& g : std::vector<Granularity>{
           {{}, {}},
           {{}, {1}},
           {x, {1, 1}, 7},  // One scale needs no axis.
           {x, {3}, -3},
           {{5, 67, 1}, {67}, 1},
           {{5, 67, 1}, {5, 7, 1}, 1, 10},
           {{67}, {1}, 0, 67},
           {x, {3, 5, 1}, 2, INT64_MAX},
           {x, {1, 5, 67}, 0, INT64_MAX},
           {x, x, 1, 1},
           {{0, 3}, {}},
           {{0, 3}, {3}},
           {{0, 3}, {0}, 0},
           {{0, 3}, {0, 2}, 1, 2},
           {{3, 0}, {3, 0}, 1, 2},
           // Threads start within a row, and within a block.
           {{40001}, {}},
           {{3, 37, 389}, {37}, 1},
           {{111, 389}, {389}},
           {{111, 389}, {111, 17}, 1, 24},
           {{3, 37, 389}, {3, 8, 389}, 1, 5},
       }) {
    add_both(t, g, kI8);
  }
}

void add_values(Table& t) {
  const auto scalar = [](DataType type, double value) { return from_doubles(type, {}, {value}); };
  Doubles edges = {kNan, kInf, -kInf, -0.0, 1e-45, 3e38, -3e38, 0x1.8p23, -0x1.8p23, -0x1.8p24};
  for (const int power : {0, 1, 2, 7, 8, 15, 16, 22, 23, 31, 32}) {
    for (const double offset : {-1.5, -1.0, -0.5, 0.0, 0.5}) {
      for (const double nudge : {1 - 0x1p-24, 1.0, 1 + 0x1p-23}) {
        edges.push_back((std::ldexp(1.0, power) + offset) * nudge);
        edges.push_back(-edges.back());
      }
    }
  }
  const Tensor at_edges = from_doubles(kF32, {std::ssize(edges)}, edges);
  // Ties that a product with the scale's reciprocal would miss.
  Doubles ties;
  for (int i = -100; i < 100; ++i) ties.push_back((i + 0.5) * 41);

  for (const DataType type : kQuantized) {
    for (const double zero_point : {lowest(type), 3.0, highest(type)}) {
      t.add(quantize, {type}, {at_edges, scalar(kF32, 1), scalar(type, zero_point)});
    }
    t.add(quantize, {type}, {from_doubles(kF32, {200}, ties), scalar(kF32, 41)});
    t.add(quantize, {type}, {t.bits(kF32, {9, 67}), t.bits(kF32, {67}), t.bits(type, {67})});
    t.add(dequantize, {}, {t.bits(type, {9, 67}), t.bits(kF32, {67}), t.bits(type, {67})});
  }
  for (const double scale : {0.0, -0.0, -2.0, 1e-45, kInf, kNan}) {
    t.add(quantize, {}, {at_edges, scalar(kF32, scale), scalar(kI8, -7)});
    t.add(dequantize, {}, {t.random(kI8, {67}), scalar(kF32, scale)});
  }
  // Differences that overflow i32, or that are lost if each side is rounded first.
  const Integers wide = {INT32_MIN, INT32_MAX, INT32_MAX - 1, 0x1000001, 0x1000003, 65536, -1, 0};
  t.add(dequantize, {.axis = 0},
        {from_integers(kI32, {8, 67}, wide), from_doubles(kF32, {8}, {1, 3}), list(wide)});
}

template <class P>
void add_bad_calls(Table& t, const Tensor& x) {
  const Tensor one = t.random({});
  t.refuse(P{.block_size = -1}, {x, one}, {"block_size is -1", "0 or more"});
  t.refuse(P{}, {x, Tensor()}, {"'scale'"});
  t.refuse(P{}, {x, t.random(kI32, {})}, {"'scale'", "i32", "f32"});
  t.refuse(P{.axis = 2}, {x, t.random({5})}, {"axis is 2", "-2 to 1"});
  t.refuse(P{}, {x, t.random({2})}, {"scale has shape [2]", "[2, 5]", "one element, or [5]"});
  t.refuse(P{}, {x, t.random({1, 5})}, {"scale has shape [1, 5]", "or [5]"});
  t.refuse(P{.block_size = 2}, {x, t.random({2, 2})}, {"[2, 2]", "needs [2, 3]", "blocks of 2"});
  t.refuse(P{.block_size = 2}, {x, one}, {"scale has shape []", "needs [2, 3]"});
  t.refuse(P{}, {t.random(x.dtype(), {}), t.random({2})}, {"axis", "scalar"});
  t.refuse(P{}, {x, one, t.random(kU8, {})}, {"zero_point has type u8", "must be i8"});
  t.refuse(P{}, {x, t.random({5}), t.random(kI8, {})}, {"zero_point has shape []", "[5]"});
}

void fill(Table& t) {
  add_shapes(t);
  add_values(t);
  add_bad_calls<QuantizeParam>(t, t.random({2, 5}));
  add_bad_calls<DequantizeParam>(t, t.random(kI8, {2, 5}));
  t.refuse(QuantizeParam{kI32}, {t.random({2}), t.random({})}, {"to", "i32", "u8", "i16"});
  t.refuse(QuantizeParam{}, {t.random(kI8, {2}), t.random({})}, {"'x'", "i8", "f32"});
  t.refuse(DequantizeParam{}, {t.random({2}), t.random({})}, {"'x'", "f32", "i8"});
}

const Family kFamily("quantize", fill);

}  // namespace
}  // namespace atb::test
