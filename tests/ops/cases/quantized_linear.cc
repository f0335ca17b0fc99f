// QuantizedLinear, and the operators that read quantised or stacked packed weights.
#include <algorithm>
#include <cmath>

#include "atb/pack_weight.h"
#include "tests/ops/table.h"
#include "tests/support/packed.h"

namespace atb::test {
namespace {

Outputs quantized_linear(const QuantizedLinearParam& param, const Inputs& in) {
  const std::int64_t n = in[1].shape()[0];
  const std::int64_t k = in[1].shape()[1];
  Dims shape = in[0].shape();
  shape.back() = n;
  const Doubles x = to_doubles(in[0]);
  const Doubles weight = to_doubles(in[1]);
  const Doubles bias = values_as(in[2], {n});
  const Doubles x_zero = values_as(in[3], part_of(shape, 0, shape.size() - 1));
  const Doubles weight_zero = values_as(in[4], {n});
  Doubles y;
  for (std::int64_t i = 0; i < count_of(shape); ++i) {
    y.push_back(bias[i % n]);
    for (std::int64_t j = 0; j < k; ++j) {
      y.back() += (x[i / n * k + j] - x_zero[i / n]) * (weight[i % n * k + j] - weight_zero[i % n]);
    }
  }
  if (!in[5].defined()) return {exactly(from_doubles(kI32, shape, y))};

  const DataType type = in[in[6].defined() ? 6 : 0].dtype();
  const auto min = static_cast<double>(param.min.value_or(type == kU8 ? 0 : -128));
  const auto max = static_cast<double>(param.max.value_or(type == kU8 ? 255 : 127));
  const Doubles scale = values_as(in[5], shape);
  const double zero = values_as(in[6], {1})[0];
  for (std::size_t i = 0; i < y.size(); ++i) {
    y[i] = std::clamp(std::nearbyint(round_to(kF32, round_to(kF32, y[i]) * scale[i])) + zero, min,
                      max);
  }
  return {exactly(from_doubles(type, shape, y))};
}

void fill_quantized_linear(Table& t) {
  const auto add = [&](Inputs inputs, const QuantizedLinearParam& param = {}) {
    t.add(quantized_linear, param, std::move(inputs)).packable = true;
  };
  const auto scale = [&](const Dims& shape) { return t.random(kF32, shape, 2e-4, 1e-3); };
  const Tensor none;
  for (const DataType a : {kU8, kI8}) {
    for (const DataType b : {kU8, kI8}) {
      const Tensor x = t.bits(a, {2, 7, 67});
      const Tensor weight = t.bits(b, {35, 67});
      const Tensor bias = t.random(kI32, {35}, -30000, 30000);
      add({x, weight});
      add({x, weight, bias, t.bits(a, {}), t.bits(b, {})});
      add({x, weight, none, t.bits(a, {2, 7}), t.bits(b, {35})});
      add({x, weight, none, t.bits(a, {2, 1}), none, scale({})});
      add({x, weight, none, t.bits(a, {1}), t.bits(b, {1}), scale({1}), t.bits(a, {1})});
      add({x, weight, bias, t.bits(a, {7}), t.bits(b, {}), scale({35}), t.bits(b, {})});
      add({x, weight, bias, none, none, scale({35}), t.bits(a, {})}, {.min = 3, .max = 90});
    }
  }
  for (const Dims& x : std::vector<Dims>{{33}, {1, 1}, {0, 3}, {3, 0}, {150, 130}}) {
    for (const std::int64_t n : {0, 1, 70}) {
      add({t.bits(kU8, x), t.bits(kI8, {n, x.back()}), t.bits(kI32, {n}),
           t.bits(kU8, part_of(x, 0, x.size() - 1)), t.bits(kI8, {n})});
    }
  }
  // Square, so that x can be offered as the output.
  add({t.bits(kI8, {40, 96}), t.bits(kI8, {96, 96}), none, none, none, scale({})}, {.min = -5});

  const QuantizedLinearParam plain;
  const Tensor x = t.bits(kU8, {2, 3});
  const Tensor weight = t.bits(kI8, {5, 3});
  t.refuse(plain, {t.random({2, 3}), weight}, {"'x'", "f32", "u8", "i8"});
  t.refuse(plain, {x, pack_weight(t.random({5, 3}), Layout::kInt8)}, {"'weight'", "f32"});
  t.refuse(plain, {x, t.bits(kI8, {5, 4})}, {"[5, 4]", "[N, 3]"});
  t.refuse(plain, {x, pack_weight(t.bits(kI8, {2, 5, 3}))}, {"[2, 5, 3]", "[N, 3]"});
  t.refuse(plain, {x, weight, t.bits(kI32, {4})}, {"bias", "[4]", "[5]"});
  t.refuse(plain, {x, weight, none, t.bits(kU8, {3})}, {"x_zero_point", "[3]", "[2]"});
  t.refuse(plain, {x, weight, none, t.bits(kI8, {})}, {"x_zero_point", "i8", "u8"});
  t.refuse(plain, {x, weight, none, none, t.bits(kI8, {3})}, {"weight_zero_point", "[5]"});
  t.refuse(plain, {x, weight, none, none, t.bits(kU8, {})}, {"weight_zero_point", "u8", "i8"});
  t.refuse(plain, {x, weight, none, none, none, scale({2})}, {"scale", "[2]", "[5]"});
  t.refuse(plain, {x, weight, none, none, none, scale({}), t.bits(kU8, {5})},
           {"y_zero_point", "[]"});
  t.refuse(plain, {x, weight, none, none, none, none, t.bits(kU8, {})}, {"y_zero_point", "scale"});
  t.refuse(QuantizedLinearParam{.max = 6}, {x, weight}, {"min and max", "scale"});
  t.refuse(QuantizedLinearParam{.min = -1}, {x, weight, none, none, none, scale({})},
           {"-1", "0 to 255"});
  const Tensor long_row = broadcast_to(t.bits(kU8, {}), {1, 33026});
  t.refuse(plain, {long_row, long_row}, {"K = 33026", "33025", "overflow"});
}

/// x [..., M, K] times a packed weight [N, K], or a stack with a matrix for each item of x's first
/// axis.
std::pair<Dims, std::vector<Estimate>> packed_product(const Tensor& x, const Tensor& weight) {
  const std::int64_t n = weight.shape()[weight.rank() - 2];
  const std::int64_t k = x.shape().back();
  Dims shape = x.shape();
  shape.back() = n;
  const Doubles a = to_doubles(x);
  const Doubles errors = rounding_errors(a, k, weight.layout());
  const Doubles b = to_doubles(unpacked(weight));
  std::vector<Estimate> y;
  for (std::int64_t i = 0; i < count_of(shape); ++i) {
    const std::int64_t matrix = weight.rank() == 3 ? i / (count_of(shape) / shape[0]) : 0;
    y.push_back(dot(a.data() + i / n * k, errors.data() + i / n * k,
                    b.data() + (matrix * n + i % n) * k, k));
  }
  return {shape, y};
}

Outputs matmul(const MatmulParam& /*param*/, const Inputs& in) {
  const auto [shape, y] = packed_product(in[0], in[1]);
  return {within(in[0].dtype(), shape, y)};
}

Outputs linear(const LinearParam& param, const Inputs& in) {
  auto [shape, y] = packed_product(in[0], in[1]);
  const Doubles bias = values_as(in[2], shape);
  const Doubles residual = values_as(in[3], shape);
  for (std::size_t i = 0; i < y.size(); ++i) {
    const double biased = y[i].value + bias[i];
    y[i] = activate(param.activation, {biased, y[i].error + kRounding * std::abs(biased)});
    y[i].error += kRounding * std::abs(y[i].value);
    y[i].value += residual[i];
  }
  return {within(in[0].dtype(), shape, y)};
}

Outputs gather(const GatherParam& /*param*/, const Inputs& in) {
  const Tensor table = unpacked(in[0]);
  const Integers indices = to_integers(in[1]);
  const Tensor y = Tensor::empty(table.dtype(), {std::ssize(indices), table.shape()[1]});
  for (std::int64_t i = 0; i < std::ssize(indices); ++i) {
    const std::int64_t row = from_end(indices[i], table.shape()[0]);
    copy_elements(rows_of(table, row, row + 1), rows_of(y, i, i + 1));
  }
  return {exactly(y)};
}

void fill_quantized_weights(Table& t) {
  const MatmulParam by_rows{.transpose_b = true};
  const auto weight = [&](const Dims& shape, Layout layout) {
    return guarded_copy(pack_weight(t.random(kF32, shape, -0.3, 0.3), layout));
  };
  for (const Layout layout : kQuantizedLayouts) {
    const Tensor w = weight({35, 161}, layout);
    t.add(linear, {}, {t.random({161}), w});
    t.add(linear, {}, {t.random({3, 0}), weight({19, 0}, layout), t.random({19})});
    for (const DataType type : kFloats) {
      t.add(linear, {Activation::kGelu},
            {t.random(type, {2, 7, 161}), w, t.random(type, {35}), t.random(type, {7, 35})});
    }
    // Square, so that x can be offered as the output.
    t.add(linear, {}, {t.random({50, 70}), weight({70, 70}, layout), Tensor(), t.random({50, 70})});
    t.add(matmul, by_rows, {t.random({2, 3, 161}), w});
    t.add(matmul, by_rows, {t.random({3, 4, 40}), weight({3, 19, 40}, layout)});
    t.add(gather, {}, {w, t.random(kI32, {67}, -35, 34)});
    t.add(gather, {}, {weight({3, 0}, layout), list({2, 0})});
  }
  t.add(matmul, by_rows, {t.random({3, 4, 40}), weight({3, 19, 40}, Layout::kPacked)});

  const Tensor w = weight({5, 3}, Layout::kInt4Group32);
  const Tensor stack = weight({2, 5, 3}, Layout::kInt8);
  t.refuse(MatmulParam{}, {t.random({2, 5}), w}, {"packed", "transpose_b"});
  t.refuse(by_rows, {t.bits(kI8, {2, 3}), w}, {"i8", "f32"});
  t.refuse(by_rows, {t.random({3, 2, 3}), stack}, {"[3, 2, 3]", "[2, 5, 3]"});
  t.refuse(LinearParam{}, {t.random({2, 3}), stack}, {"[2, 5, 3]", "[N, 3]"});
  t.refuse(LinearParam{}, {w, w}, {"'x'", "packed"});
  t.refuse(GatherParam{}, {stack, list({0})}, {"packed", "matrix"});
  t.refuse(GatherParam{1}, {w, list({0})}, {"packed", "axis"});
  t.refuse(GatherParam{}, {w, list({0, 5})}, {"indices", "5"}).bad_index = true;
}

const Family kQuantizedLinear("quantized_linear", fill_quantized_linear);
const Family kQuantizedWeights("quantized_weights", fill_quantized_weights);

}  // namespace
}  // namespace atb::test
