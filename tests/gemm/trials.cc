#include "tests/gemm/trials.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "atb/pack_weight.h"
#include "core/fail.h"
#include "gemm/table.h"
#include "tests/support/allocations.h"

namespace atb::test {
namespace {

using enum DataType;

constexpr std::array kMembers = {&GemmTensors::a,
                                 &GemmTensors::b,
                                 &GemmTensors::d,
                                 &GemmTensors::bias,
                                 &GemmTensors::a_zero_point,
                                 &GemmTensors::b_zero_point,
                                 &GemmTensors::scale,
                                 &GemmTensors::d_zero_point};

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t seed() { return engine_(); }
  bool coin() { return engine_() % 2 == 0; }
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[engine_() % choices.size()];
  }
  DataType float_type() { return pick<DataType>({kF32, kF32, kF16, kBf16}); }
  DataType byte_type() { return coin() ? kU8 : kI8; }
  /// Floats within ±2, and integers over their whole range.
  Tensor tensor(DataType type, const Dims& shape) {
    return is_real(type) ? random_tensor(type, shape, seed()) : random_bits(type, shape, seed());
  }

 private:
  std::mt19937_64 engine_;
};

Dims joined(Dims shape, const Dims& more) {
  for (const std::int64_t size : more) shape.push_back(size);
  return shape;
}

Tensor turned(const Tensor& x) {
  Dims shape = x.shape();
  Dims strides = x.strides();
  std::swap(shape[x.rank() - 2], shape.back());
  std::swap(strides[x.rank() - 2], strides.back());
  return view(x, shape, strides);
}

Tensor random_weight(WeightKind kind, const Dims& shape, Dice& dice) {
  if (kind == WeightKind::kBytes) return dice.tensor(dice.byte_type(), shape);
  return dice.tensor(kind == WeightKind::kF16    ? kF16
                     : kind == WeightKind::kBf16 ? kBf16
                                                 : kF32,
                     shape);
}

Layout random_layout(WeightKind kind, Dice& dice) {
  using enum Layout;
  if (kind == WeightKind::kInt8Groups)
    return dice.pick<Layout>({kInt8Group32, kInt8Group64, kInt8Group128});
  if (kind == WeightKind::kInt4Groups)
    return dice.pick<Layout>({kInt4Group32, kInt4Group64, kInt4Group128});
  return kind == WeightKind::kInt8 ? kInt8 : kPacked;
}

/// [N] or [multi, N], and perhaps [].
Dims column_shape(const Sizes& sizes, bool or_scalar, Dice& dice) {
  const std::int64_t multi = sizes.leading.size() == 2 ? sizes.leading[0] : 1;
  return dice.pick<Dims>({{sizes.n}, {multi, sizes.n}, or_scalar ? Dims{} : Dims{sizes.n}});
}

void vary_floats(Trial& trial, const Sizes& sizes, Dice& dice) {
  GemmTensors& t = trial.tensors;
  t.a = from_doubles(dice.float_type(), t.a.shape(), to_doubles(t.a));
  t.d = dice.tensor(dice.float_type(), t.d.shape());
  const Dims bias_shape = column_shape(sizes, false, dice);
  t.bias = dice.coin() ? dice.tensor(dice.float_type(), bias_shape) : Tensor();
  trial.param.accumulate = dice.coin();
  if (dice.coin()) trial.param.activation = dice.pick(Gemm::fused_activations(t.d.dtype()));
}

void requantize(Trial& trial, const Sizes& sizes, Dice& dice) {
  GemmTensors& t = trial.tensors;
  t.d = dice.tensor(dice.byte_type(), t.d.shape());
  if (t.bias.defined()) t.bias = random_tensor(kI32, t.bias.shape(), dice.seed(), -9999, 9999);
  // Most results then lie inside the range, and some beyond it.
  const double scale = 0.01 / std::sqrt(static_cast<double>(sizes.k + 1));
  const Dims shape = column_shape(sizes, true, dice);
  t.scale = random_tensor(kF32, shape, dice.seed(), scale / 8, scale);
  if (dice.coin()) t.d_zero_point = dice.tensor(t.d.dtype(), {});
  if (dice.coin()) trial.param.min = t.d.dtype() == kU8 ? 9 : -99;
  if (dice.coin()) trial.param.max = 111;
  if (dice.coin()) trial.param.activation = Activation::kRelu;
}

void vary_integers(Trial& trial, const Sizes& sizes, Dice& dice) {
  GemmTensors& t = trial.tensors;
  const Dims bias_shape = column_shape(sizes, false, dice);
  t.bias = dice.coin() ? dice.tensor(kI32, bias_shape) : Tensor();
  if (t.a.dtype() == kU8 && t.b.dtype() == kU8 && dice.coin()) {
    t.d = dice.tensor(kU32, t.d.shape());
  } else {
    const Dims rows = dice.pick<Dims>(
        {{}, {sizes.m}, joined(sizes.leading, {sizes.m}), joined(sizes.leading, {1})});
    if (dice.coin()) t.a_zero_point = dice.tensor(t.a.dtype(), rows);
    if (dice.coin()) t.b_zero_point = dice.tensor(t.b.dtype(), column_shape(sizes, true, dice));
    if (dice.coin()) return requantize(trial, sizes, dice);
  }
  trial.param.accumulate = dice.coin();
}

/// A tensor that is [], [N] or [multi, N], for each element of d.
Doubles per_column(const Tensor& tensor, const Dims& shape) {
  if (tensor.rank() < 2) return values_as(tensor, shape);
  const Dims& s = tensor.strides();
  return to_doubles(view(tensor, shape,
                         shape.size() == 4   ? Dims{s[0], 0, 0, s[1]}
                         : shape.size() == 3 ? Dims{0, 0, s[1]}
                                             : Dims{0, s[1]}));
}

/// a and b as rows of K elements.
struct Operands {
  explicit Operands(const Trial& trial) : a(to_doubles(trial.tensors.a)) {
    const GemmTensors& t = trial.tensors;
    const bool by_rows = trial.param.transpose_b || t.b.layout() != Layout::kStrided;
    b = to_doubles(by_rows ? unpacked(t.b) : turned(t.b));
    n = t.d.shape().back();
    k = t.a.shape().back();
    per_matrix = t.d.size() / std::max<std::int64_t>(t.b.rank() == 3 ? t.b.shape()[0] : 1, 1);
  }

  /// Where the operands of element i of d start.
  std::int64_t a_start(std::int64_t i) const { return i / n * k; }
  std::int64_t b_start(std::int64_t i) const { return (i / per_matrix * n + i % n) * k; }

  Doubles a;
  Doubles b;
  std::int64_t n = 0;
  std::int64_t k = 0;
  std::int64_t per_matrix = 0;
};

Expected expected_floats(const Trial& trial, bool in_bf16) {
  const GemmTensors& t = trial.tensors;
  Operands o(trial);
  if (in_bf16) {
    for (double& x : o.a) x = round_to(kBf16, x);
    for (double& x : o.b) x = round_to(kBf16, x);
  }
  const Doubles errors = rounding_errors(o.a, o.k, trial.lossless ? Layout::kPacked : t.b.layout());
  const Doubles bias = per_column(t.bias, t.d.shape());
  const Doubles before = values_as(trial.param.accumulate ? t.d : Tensor(), t.d.shape());
  std::vector<Estimate> d;
  for (std::int64_t i = 0; i < t.d.size(); ++i) {
    Estimate sum = dot(o.a.data() + o.a_start(i), errors.data() + o.a_start(i),
                       o.b.data() + o.b_start(i), o.k);
    // Arm's instruction rounds each product's sum to odd, which is twice as coarse.
    if (in_bf16) sum.error *= 2;
    for (const double term : {bias[i], before[i]}) {
      sum.value += term;
      sum.error += kRounding * std::abs(sum.value);
    }
    d.push_back(activate(trial.param.activation, sum));
  }
  return within(t.d.dtype(), t.d.shape(), d);
}

std::int64_t requantized(const Trial& trial, std::int32_t sum, double scale, double zero) {
  const bool is_unsigned = trial.tensors.d.dtype() == kU8;
  const float product = static_cast<float>(sum) * static_cast<float>(scale);
  double y = std::nearbyint(product) + zero;
  if (trial.param.activation == Activation::kRelu) y = std::max(y, zero);
  return static_cast<std::int64_t>(
      std::clamp(y, static_cast<double>(trial.param.min.value_or(is_unsigned ? 0 : -128)),
                 static_cast<double>(trial.param.max.value_or(is_unsigned ? 255 : 127))));
}

Expected expected_integers(const Trial& trial) {
  const GemmTensors& t = trial.tensors;
  const Dims& shape = t.d.shape();
  const Operands o(trial);
  const Doubles a_zero = values_as(t.a_zero_point, part_of(shape, 0, shape.size() - 1));
  const Doubles b_zero = per_column(t.b_zero_point, shape);
  const Doubles bias = per_column(t.bias, shape);
  const Doubles scale = per_column(t.scale, shape);
  const Doubles before = values_as(trial.param.accumulate ? t.d : Tensor(), shape);
  const double zero = values_as(t.d_zero_point, {})[0];
  Integers d;
  for (std::int64_t i = 0; i < t.d.size(); ++i) {
    const double* a = o.a.data() + o.a_start(i);
    const double* b = o.b.data() + o.b_start(i);
    double sum = bias[i] + before[i];  // Exact, far below 2^53.
    for (std::int64_t k = 0; k < o.k; ++k) sum += (a[k] - a_zero[i / o.n]) * (b[k] - b_zero[i]);
    const auto wrapped = static_cast<std::int32_t>(static_cast<std::int64_t>(sum));
    d.push_back(t.scale.defined() ? requantized(trial, wrapped, scale[i], zero) : wrapped);
  }
  return exactly(from_integers(t.d.dtype(), shape, d));
}

const Context& context_for(core::Isa isa, int threads) {
  static std::map<std::pair<core::Isa, int>, Context> contexts;
  const ContextOptions options{.threads = threads, .isa = std::string(to_string(isa))};
  return contexts.try_emplace({isa, threads}, options).first->second;
}

}  // namespace

std::string kind_name(const testing::TestParamInfo<WeightKind>& kind) {
  constexpr std::array kNames{"f32", "f16", "bf16", "bytes", "int8", "int8_groups", "int4_groups"};
  return kNames.at(static_cast<std::size_t>(kind.param));
}

Trial product_of(const Tensor& a, const Tensor& weight) {
  const DataType type = is_real(a.dtype()) ? kF32 : kI32;
  return {{.transpose_b = true},
          {a, weight, Tensor::zeros(type, {a.shape()[0], weight.shape()[0]})}};
}

Trial plain_trial(WeightKind kind, const Sizes& sizes, std::uint64_t seed) {
  Dice dice(seed);
  const bool exact = kind == WeightKind::kBytes;
  const Layout layout = random_layout(kind, dice);
  const Dims a_shape = joined(sizes.leading, {sizes.m, sizes.k});
  const Dims multi = part_of(sizes.leading, 0, sizes.leading.size() / 2);
  Trial trial{.lossless = layout != Layout::kPacked && dice.pick<bool>({true, true, false})};
  GemmTensors& t = trial.tensors;
  t.a = trial.lossless ? lossless_rows(a_shape, layout, dice.seed())
                       : dice.tensor(exact ? dice.byte_type() : kF32, a_shape);
  t.b = pack_weight(random_weight(kind, joined(multi, {sizes.n, sizes.k}), dice), layout);
  t.d = dice.tensor(exact ? kI32 : kF32, joined(sizes.leading, {sizes.m, sizes.n}));
  t.bias = dice.tensor(t.d.dtype(), {sizes.n});
  return trial;
}

Trial random_trial(WeightKind kind, const Sizes& sizes, std::uint64_t seed) {
  Dice dice(seed);
  Trial trial = plain_trial(kind, sizes, dice.seed());
  Tensor& b = trial.tensors.b;
  if (dice.pick<bool>({true, false, false, false})) {
    // One matrix for every multi, or else a stack of one where there is no multi.
    const Dims shape = joined(b.rank() == 3 ? Dims{} : Dims{1}, {sizes.n, sizes.k});
    b = pack_weight(random_weight(kind, shape, dice), b.layout());
  }
  trial.param.transpose_b = dice.coin();
  trial.param.constant_b = dice.coin();
  if (b.layout() == Layout::kPacked && dice.pick<bool>({true, true, false})) {
    b = trial.param.transpose_b ? unpacked(b) : turned(unpacked(b));
  }
  if (kind == WeightKind::kBytes) {
    vary_integers(trial, sizes, dice);
  } else {
    vary_floats(trial, sizes, dice);
  }
  return trial;
}

Tensor hostile_rows(std::int64_t depth) {
  Doubles values;
  const auto add = [&](const auto& value_at) {
    for (const double sign : {1, -1}) {
      for (std::int64_t k = 0; k < depth; ++k) values.push_back(sign * value_at(k));
    }
  };
  add([](std::int64_t) { return 0; });
  for (const std::int64_t period : {1, 8, 16}) {
    add([=](std::int64_t k) { return k / period % 2 == 0 ? 1 : -1; });
  }
  for (const std::int64_t count : {1, 2, 3, 4, 8, 16}) {
    add([=](std::int64_t k) { return k % 16 < count ? 1 : 0; });
  }
  // Elements 8 apart meet in one instruction.
  for (const std::int64_t count : {1, 2})
    add([=](std::int64_t k) { return k % 8 < count ? 1 : 0; });
  for (const double outlier : {2.0, -1.01, 1000.0}) {
    add([=](std::int64_t k) { return k % 32 == 5 ? outlier : 1; });
  }
  return from_doubles(kF32, {std::ssize(values) / depth, depth}, values);
}

std::string describe(const Trial& trial) {
  const GemmParam& p = trial.param;
  std::string text = core::cat(to_string(trial.tensors.b.layout()), p.constant_b ? " constant" : "",
                               p.transpose_b ? " transposed" : "", " b, activation ",
                               static_cast<int>(p.activation), p.accumulate ? ", accumulate" : "");
  for (const auto member : kMembers) {
    const Tensor& tensor = trial.tensors.*member;
    text += tensor.defined() ? core::cat(", ", tensor.dtype(), " ", tensor.shape()) : ", absent";
  }
  return text;
}

Expected expected_of(const Trial& trial, bool in_bf16) {
  return is_real(trial.tensors.a.dtype()) ? expected_floats(trial, in_bf16)
                                          : expected_integers(trial);
}

testing::AssertionResult matches(const Tensor& actual, const Expected& expected) {
  return expected.exact.defined() ? same_bits(actual, expected.exact)
                                  : near(actual, expected.values, expected.tolerances);
}

Tensor result_of(const Trial& trial, const Context& context, const Arrangement& arrangement) {
  const auto& [stridings, d_striding, guard] = arrangement;
  GemmTensors t = trial.tensors;
  std::size_t next = 0;
  for (const auto member : kMembers) {
    Tensor& tensor = t.*member;
    if (member == &GemmTensors::d) {
      tensor = trial.param.accumulate
                   ? restrided(tensor, d_striding, guard)
                   : poisoned({tensor.dtype(), tensor.shape()}, d_striding, guard);
    } else if (tensor.layout() != Layout::kStrided) {
      tensor = guarded_copy(tensor, guard);
    } else if (!stridings.empty()) {
      tensor = restrided(tensor, stridings[next++ % stridings.size()], guard);
    }
  }
  Gemm gemm;
  gemm.configure(trial.param, t, context);
  gemm.prepare(t.b, guarded_workspace(gemm.memory().persistent_bytes, guard), context);
  if (gemm.weights() == GemmWeights::kConstant) t.b = {};
  const Buffer scratch = guarded_workspace(gemm.memory().scratch_bytes, guard);
  EXPECT_EQ(allocations_during([&] { gemm.run(t, scratch, context); }).count, 0U)
      << "run allocated";
  EXPECT_TRUE(gaps_untouched(t.d)) << "run wrote between the elements of d";
  return t.d;
}

bool is_fast_math(const kernels::MicroKernel& kernel) {
  return kernel.form == kernels::RowForm::kBf16;
}

void expect_right_with_each_kernel(Trial trial, const Arrangement& arrangement, int threads) {
  SCOPED_TRACE(describe(trial));
  const Tensor& b = trial.tensors.b;
  const WeightKind kind = core::PackedFormat(b.dtype(), b.layout(), 0).kind;
  std::map<bool, Expected> expected;
  for (const kernels::MicroKernel& kernel : gemm::table()) {
    if (kernel.weights != kind) continue;
    const bool fast = trial.param.fast_math = is_fast_math(kernel);
    trial.param.kernel = gemm::name_of(kernel);
    if (!expected.contains(fast)) expected[fast] = expected_of(trial, fast);
    EXPECT_TRUE(
        matches(result_of(trial, context_for(kernel.isa, threads), arrangement), expected[fast]))
        << trial.param.kernel;
  }
  EXPECT_TRUE(expected.contains(false)) << "the table has no row for these weights";
}

}  // namespace atb::test
