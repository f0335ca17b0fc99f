// LayerNorm, RmsNorm and L2Normalize.
#include <cmath>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

struct Norm {
  bool centered;
  double epsilon;
  std::int64_t axis;
  bool output_sum;
};

Outputs normalize(const Norm& norm, const Tensor& x, const Tensor& weight, const Tensor& bias,
                  const Tensor& residual) {
  const Dims& shape = x.shape();
  const std::int64_t n =
      shape.empty() ? 1 : count_of(part_of(shape, from_end(norm.axis, x.rank()), x.rank()));
  const auto count = static_cast<double>(n);
  const Doubles weights = values_as(weight, shape, 1);
  const Doubles biases = values_as(bias, shape);
  const Doubles residuals = values_as(residual, shape);
  std::vector<Estimate> s;
  for (const double value : to_doubles(x)) s.push_back({value + residuals[s.size()]});

  std::vector<Estimate> y;
  for (std::int64_t first = 0; first < x.size(); first += n) {
    double mean = 0;
    double magnitude = 0;
    for (std::int64_t i = first; i < first + n; ++i) {
      mean += norm.centered ? s[i].value / count : 0;
      magnitude += std::abs(s[i].value) / count;
    }
    double variance = 0;
    for (std::int64_t i = first; i < first + n; ++i) {
      variance += (s[i].value - mean) * (s[i].value - mean) / count;
    }
    const double scale = 1 / std::sqrt(variance + norm.epsilon);
    // Subtracting the mean turns the roundings of large values into errors in small ones.
    const double shift = norm.centered ? sum_error(n, magnitude) * scale : 0;
    for (std::int64_t i = first; i < first + n; ++i) {
      const double z = (s[i].value - mean) * scale;
      const double error = shift + std::abs(z) * (shift + sum_error(n, 1) + kFunctionError);
      y.push_back({z * weights[i] + biases[i], error * std::abs(weights[i])});
    }
  }
  Outputs outputs = {within(x.dtype(), shape, y)};
  if (norm.output_sum) outputs.push_back(within(x.dtype(), shape, s));
  return outputs;
}

Outputs layer_norm(const LayerNormParam& p, const Inputs& in) {
  return normalize({true, p.epsilon, p.axis, p.output_sum}, in[0], in[1], in[2], in[3]);
}

Outputs rms_norm(const RmsNormParam& p, const Inputs& in) {
  return normalize({false, p.epsilon, p.axis, p.output_sum}, in[0], in[1], {}, in[2]);
}

/// Adds a LayerNorm of x, weight?, bias?, residual?, and the same RmsNorm less the bias.
void add_both(Table& t, const LayerNormParam& param, Inputs inputs) {
  t.add(layer_norm, param, inputs);
  if (inputs.size() > 2) inputs.erase(inputs.begin() + 2);
  t.add(rms_norm, {param.epsilon, param.axis, param.output_sum}, inputs);
}

void fill_norms(Table& t) {
  for (int given = 0; given < 16; ++given) {
    const auto maybe = [&](int bit, const Dims& shape) {
      return (given & bit) != 0 ? t.random(shape) : Tensor();
    };
    add_both(t, {.output_sum = (given & 8) != 0},
             {t.random({3, 67}), maybe(1, {67}), maybe(2, {67}), maybe(4, {3, 67})});
  }
  for (const DataType x : kFloats) {
    for (const DataType other : kFloats) {
      add_both(t, {.output_sum = x == other},
               {t.random(x, {3, 67}), t.random(other, {67}), t.random(other, {67}),
                t.random(other, {3, 67})});
    }
  }
  for (const std::int64_t n : {0, 1, 2, 7, 8, 9, 16, 33, 384, 1031, 20011}) {
    add_both(t, {}, {t.random({2, n}), t.random({n}), t.random({n}), t.random({2, n})});
  }
  const Tensor cube = t.random({3, 5, 7});
  add_both(t, {.axis = 1}, {cube, t.random({5, 7}), t.random({5, 7}), t.random({3, 5, 7})});
  add_both(t, {.axis = -2}, {cube, t.random({7}), t.random({5, 1})});
  add_both(t, {.axis = 0, .output_sum = true}, {cube, t.random({}), t.random({1})});
  add_both(t, {.output_sum = true}, {t.random({}), t.random({}), t.random({}), t.random({})});
  add_both(t, {.output_sum = true}, {t.random(kF16, {3, 67})});
  add_both(t, {.epsilon = 0.5F}, {cube});
  add_both(t, {.epsilon = 0}, {t.random({67})});
  add_both(t, {.output_sum = true}, {t.random({0, 67}), t.random({67})});
  add_both(t, {.output_sum = true},
           {t.random({131, 389}), t.random({389}), t.random({389}), t.random({131, 389})});
  add_both(t, {}, {t.random(kF16, {3, 20011}), t.random(kF16, {20011})});
  add_both(t, {}, {t.random(kF32, {3, 67}, 999, 1001)});
  add_both(t, {}, {t.random(kF32, {3, 67}, -1e-4, 1e-4)});
  add_both(t, {}, {from_doubles(kF32, {3, 67}, {0}), t.random({67}), t.random({67})});
  add_both(t, {}, {t.random_with({3, 67}, 133, kNan)});
  add_both(t, {}, {t.random_with({3, 67}, 70, kInf)});
  // The squares overflow in f32, or vanish.
  add_both(t, {}, {t.random(kF32, {3, 67}, -1e30, 1e30)});
  add_both(t, {.epsilon = 0}, {t.random(kF32, {3, 67}, -1e-30, 1e-30)});
  // The sum with the residual is past the largest f16, and so are the squares.
  add_both(t, {}, {t.random(kF16, {3, 67}, 0, 60000), {}, {}, t.random(kF16, {3, 67}, 0, 60000)});

  const Tensor x = t.random({2, 3});
  t.refuse(LayerNormParam{.axis = 2}, {x}, {"axis", "2"});
  t.refuse(LayerNormParam{.epsilon = -1}, {x}, {"epsilon", "-1"});
  t.refuse(LayerNormParam{}, {x, t.random({4})}, {"weight", "[4]", "[3]"});
  t.refuse(LayerNormParam{}, {x, Tensor(), t.random({2, 3})}, {"bias", "[2, 3]"});
  t.refuse(LayerNormParam{}, {x, Tensor(), Tensor(), t.random({3})}, {"residual", "[3]", "[2, 3]"});
  t.refuse(LayerNormParam{}, {t.random(kI32, {2})}, {"'x'", "i32"});
  t.refuse(RmsNormParam{.axis = -3}, {x}, {"axis", "-3"});
  t.refuse(RmsNormParam{}, {x, t.random({2})}, {"weight", "[2]", "[3]"});
  t.refuse(RmsNormParam{}, {x, Tensor(), t.random({3, 2})}, {"residual", "[3, 2]", "[2, 3]"});
}

Outputs l2_normalize(const L2NormalizeParam& param, const Inputs& in) {
  const Doubles x = to_doubles(in[0]);
  std::vector<Estimate> y(x.size());
  const auto [starts, members] = groups_along(in[0].shape(), {param.axis});
  for (const std::int64_t start : starts) {
    double squares = 0;
    for (const std::int64_t i : members) squares += x[start + i] * x[start + i];
    for (const std::int64_t i : members) {
      const double value = x[start + i] / max_or_nan(std::sqrt(squares), param.epsilon);
      y[start + i] = {value, sum_error(std::ssize(members) + 4, std::abs(value))};
    }
  }
  return {within(in[0].dtype(), in[0].shape(), y)};
}

void fill_l2_normalize(Table& t) {
  for (const std::int64_t axis : {0, 1, -1}) {
    for (const DataType type : kFloats) t.add(l2_normalize, {axis}, {t.random(type, {3, 5, 67})});
    t.add(l2_normalize, {axis}, {t.random({0, 3})});
    t.add(l2_normalize, {axis}, {t.random({131, 389})});
    t.add(l2_normalize, {axis}, {from_doubles(kF32, {3, 67}, {0})});
    t.add(l2_normalize, {axis}, {t.random(kF16, {3, 67}, -60000, 60000)});
    t.add(l2_normalize, {axis}, {t.random_with({3, 67}, 133, kNan)});
    t.add(l2_normalize, {axis}, {t.random(kF32, {3, 67}, -1e30, 1e30)});
    t.add(l2_normalize, {axis, 0}, {t.random(kF32, {3, 67}, -1e-30, 1e-30)});
    t.add(l2_normalize, {axis, 100}, {t.random({3, 67})});
  }
  t.add(l2_normalize, {}, {t.random({})});
  for (const std::int64_t n : {1, 8, 17, 20011}) t.add(l2_normalize, {}, {t.random({n})});

  t.refuse(L2NormalizeParam{.axis = 2}, {t.random({2, 3})}, {"axis", "2"});
  t.refuse(L2NormalizeParam{}, {t.random(kU8, {2})}, {"'x'", "u8"});
}

const Family kNorms("norms", fill_norms);
const Family kL2Normalize("l2_normalize", fill_l2_normalize);

}  // namespace
}  // namespace atb::test
