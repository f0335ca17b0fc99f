// The error bounds in docs/numerics.md. Each test prints the worst error that it saw, and tries
// every ATB_MATH_STRIDE-th float if that is set.
#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <iostream>
#include <limits>
#include <numbers>
#include <utility>
#include <vector>

#include "kernels/elementwise.h"
#include "tests/kernels/exp_nonpositive.h"
#include "tests/kernels/isas.h"

namespace atb::kernels {
namespace {

using Kernels = ElementwiseKernels;
using Values = std::vector<float>;

constexpr float kInf = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();

Values call(ElementwiseKernel kernel, const Values& a, const Values& b = {}) {
  Values y(a.size());
  const ConstTile args[] = {{reinterpret_cast<const std::byte*>(a.data()), 0},
                            {reinterpret_cast<const std::byte*>(b.data()), 0}};
  kernel(args, {reinterpret_cast<std::byte*>(y.data()), 0}, 1, std::ssize(a));
  return y;
}

bool identical(float a, float b) {
  return std::isnan(a) ? std::isnan(b) : a == b && std::signbit(a) == std::signbit(b);
}

/// With both signs: the ends of the formats, and where the functions change their method.
Values special_values() {
  using Limits = std::numeric_limits<float>;
  Values values{kNan};
  for (const float x : {0.0F,          Limits::denorm_min(),
                        Limits::min(), 0.5F,
                        0.625F,        0.75F,
                        1.0F,          1.5F,
                        2.5F,          4.0F,
                        10.1875F,      14.0F,
                        25.0F,         60.0F,
                        87.0F,         88.72284F,
                        103.97208F,    1e5F,
                        0x1p23F,       0x1p31F,
                        Limits::max(), kInf}) {
    for (const float y : {std::nextafter(x, 0.0F), x, std::nextafter(x, kInf)}) {
      values.insert(values.end(), {y, -y});
    }
  }
  return values;
}

/// Calls f on batches of arguments that span all floats, and most densely the everyday ones.
template <class F>
void sweep(const F& f) {
  Values x = special_values();
  for (int i = -20000; i <= 20000; ++i) x.push_back(static_cast<float>(i) * 0.000613F);
  // Sine and cosine are hardest next to their zeros.
  for (int i = 1; i < 64000; ++i) x.push_back(static_cast<float>(i * std::numbers::pi / 2));
  const char* setting = std::getenv("ATB_MATH_STRIDE");
  const std::uint64_t stride = setting != nullptr ? std::max(std::stoul(setting), 1UL) : 20011;
  for (std::uint64_t bits = 0; bits < std::uint64_t{1} << 32U; bits += stride) {
    if (x.size() > 1U << 18U) f(std::exchange(x, {}));
    x.push_back(std::bit_cast<float>(static_cast<std::uint32_t>(bits)));
  }
  f(x);
}

/// What an error is counted in, at the argument x whose exact result is y.
using Unit = double (*)(double x, double y);

double ulp(double /*x*/, double y) {
  return std::ldexp(1.0, std::ilogb(std::fmin(std::fmax(std::abs(y), 0x1p-126), 0x1p127)) - 23);
}
/// For a function that flushes its tail to 0, which it does at e^−87 times at most |x|.
double ulp_or_flush(double x, double y) {
  const double least = 1.7e-38 * std::max(std::abs(x), 1.0);
  return std::abs(y) < least ? least : ulp(x, y);
}
/// GELU's negative tail is accurate next to min(|x|, 1), not next to itself.
double gelu_ulp(double x, double y) { return ulp(x, std::max(y, std::min(std::abs(x), 1.0))); }

double sigmoid(double x) { return 1 / (1 + std::exp(-x)); }
double gated(double x, double gate) { return gate == 0 ? 0 : x * gate; }

struct Function {
  const char* name;
  ElementwiseKernel Kernels::* kernel;
  double (*exact)(double);
  double bound;
  Unit unit = ulp;
};

const Function kFunctions[] = {
    {"sqrt", &Kernels::sqrt, [](double x) { return std::sqrt(x); }, 0.5},
    {"reciprocal", &Kernels::reciprocal, [](double x) { return 1 / x; }, 0.5},
    {"rsqrt", &Kernels::rsqrt, [](double x) { return 1 / std::sqrt(x); }, 1.5},
    {"exp", &Kernels::exp, [](double x) { return std::exp(x); }, 1.5},
    {"log", &Kernels::log, [](double x) { return std::log(x); }, 1.5},
    {"sin", &Kernels::sin, [](double x) { return std::sin(x); }, 2},
    {"cos", &Kernels::cos, [](double x) { return std::cos(x); }, 2},
    {"tanh", &Kernels::tanh, [](double x) { return std::tanh(x); }, 2.5},
    {"erf", &Kernels::erf, [](double x) { return std::erf(x); }, 2},
    {"sigmoid", &Kernels::sigmoid, sigmoid, 6.5, ulp_or_flush},
    {"silu", &Kernels::silu, [](double x) { return gated(x, sigmoid(x)); }, 7, ulp_or_flush},
    {"gelu", &Kernels::gelu,
     [](double x) { return gated(x, std::erfc(-x / std::numbers::sqrt2) / 2); }, 3, gelu_ulp},
    {"gelu_tanh", &Kernels::gelu_tanh,
     [](double x) {
       return gated(x, sigmoid(2 * std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
     },
     3, gelu_ulp},
    {"gelu_quick", &Kernels::gelu_quick, [](double x) { return gated(x, sigmoid(1.702 * x)); }, 3,
     gelu_ulp},
};

void PrintTo(const Function& function, std::ostream* out) { *out << function.name; }

void expect_within_bound(const Function& f, core::Isa isa, ElementwiseKernel kernel) {
  double worst = 0;
  float worst_at = 0;
  sweep([&](const Values& x) {
    const Values y = call(kernel, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      const double exact = f.exact(x[i]);
      const auto rounded = static_cast<float>(exact);
      double error = std::abs(y[i] - exact) / f.unit(x[i], exact);
      if (!std::isfinite(rounded) || !std::isfinite(y[i]))
        error = identical(y[i], rounded) ? 0 : kInf;
      if (error > worst) {
        worst = error;
        worst_at = x[i];
      }
    }
  });
  std::cout << f.name << " on " << to_string(isa) << ": " << worst << " at " << worst_at << "\n";
  EXPECT_LE(worst, f.bound) << to_string(isa) << " at " << worst_at;
}

class Math : public testing::TestWithParam<Function> {};
INSTANTIATE_TEST_SUITE_P(, Math, testing::ValuesIn(kFunctions), testing::PrintToStringParamName());

TEST_P(Math, StaysWithinItsErrorBound) {
  for (const core::Isa isa : test::host_isas()) {
    expect_within_bound(GetParam(), isa, float_kernels(isa).*GetParam().kernel);
  }
}

TEST_P(Math, DoesNotDependOnLaneOrNeighbours) {
  const Values x = special_values();
  for (const core::Isa isa : test::host_isas()) {
    const ElementwiseKernel kernel = float_kernels(isa).*GetParam().kernel;
    const Values together = call(kernel, x);
    for (std::size_t i = 0; i < x.size(); ++i) {
      EXPECT_PRED2(identical, call(kernel, {x[i]})[0], together[i]) << "at " << x[i];
    }
  }
}

TEST(ExpNonpositive, StaysWithinItsErrorBound) {
  const Function f{"exp_nonpositive", nullptr,
                   [](double x) { return x < -87 || x > 87 ? 0 : std::exp(-std::abs(x)); }, 6.5};
  for (const core::Isa isa : test::host_isas()) {
    expect_within_bound(f, isa, test::exp_of_minus_magnitude(isa));
  }
}

TEST(ExpNonpositive, IsExactAtBothEnds) {
  for (const core::Isa isa : test::host_isas()) {
    EXPECT_EQ(call(test::exp_of_minus_magnitude(isa), {0, -87.01F, -1e4F, -1e38F, -kInf}),
              (Values{1, 0, 0, 0, 0}));
  }
}

TEST(MathLimits, OddFunctionsKeepTheSignOfZero) {
  for (const core::Isa isa : test::host_isas()) {
    const Kernels& k = float_kernels(isa);
    for (const ElementwiseKernel kernel : {k.sin, k.tanh, k.erf, k.sqrt}) {
      const Values y = call(kernel, {0.0F, -0.0F});
      EXPECT_PRED2(identical, y[0], 0.0F);
      EXPECT_PRED2(identical, y[1], -0.0F);
    }
  }
}

TEST(MathLimits, SaturatingFunctionsReachTheirLimitsExactly) {
  for (const core::Isa isa : test::host_isas()) {
    const Kernels& k = float_kernels(isa);
    for (const ElementwiseKernel kernel : {k.gelu, k.gelu_tanh}) {
      EXPECT_EQ(call(kernel, {-60, -14, 14, 60}), (Values{0, 0, 14, 60}));
    }
    for (const ElementwiseKernel kernel : {k.gelu, k.gelu_tanh, k.gelu_quick, k.silu}) {
      EXPECT_EQ(call(kernel, {-kInf, -3e38F, 0, 3e38F, kInf}), (Values{0, 0, 0, 3e38F, kInf}));
    }
    EXPECT_EQ(call(k.sigmoid, {-kInf, 0, 100, kInf}), (Values{0, 0.5F, 1, 1}));
    EXPECT_EQ(call(k.tanh, {-kInf, -20, 20, kInf}), (Values{-1, -1, 1, 1}));
    EXPECT_EQ(call(k.erf, {-kInf, -4, 4, kInf}), (Values{-1, -1, 1, 1}));
    EXPECT_EQ(call(k.exp, {-kInf, 0, kInf}), (Values{0, 1, kInf}));
    EXPECT_EQ(call(k.log, {0, 1, kInf}), (Values{-kInf, 0, kInf}));
  }
}

TEST(MathLimits, SigmoidTanhAndErfStayInTheirRanges) {
  for (const core::Isa isa : test::host_isas()) {
    const Kernels& k = float_kernels(isa);
    sweep([&](const Values& x) {
      const auto beyond_one = [](float y) { return std::abs(y) > 1; };
      for (const ElementwiseKernel kernel : {k.sigmoid, k.tanh, k.erf, k.sin, k.cos}) {
        EXPECT_TRUE(std::ranges::none_of(call(kernel, x), beyond_one));
      }
      EXPECT_TRUE(std::ranges::none_of(call(k.sigmoid, x), [](float y) { return y < 0; }));
    });
  }
}

TEST(ExactOps, UnaryOnesMatchTheCLibraryToTheBit) {
  const std::pair<ElementwiseKernel Kernels::*, float (*)(float)> ops[] = {
      {&Kernels::floor, [](float x) { return std::floor(x); }},
      {&Kernels::ceil, [](float x) { return std::ceil(x); }},
      {&Kernels::round, [](float x) { return std::nearbyint(x); }},
      {&Kernels::abs, [](float x) { return std::abs(x); }},
      {&Kernels::neg, [](float x) { return -x; }},
      {&Kernels::sign,
       [](float x) { return x == 0 || std::isnan(x) ? x : std::copysign(1.0F, x); }},
      {&Kernels::relu, [](float x) { return x <= 0 ? 0 : x; }},
  };
  for (const core::Isa isa : test::host_isas()) {
    for (const auto& op : ops) {
      sweep([&](const Values& x) {
        const Values y = call(float_kernels(isa).*op.first, x);
        for (std::size_t i = 0; i < x.size(); ++i) {
          ASSERT_TRUE(identical(y[i], op.second(x[i]))) << "op " << &op - ops << " at " << x[i];
        }
      });
    }
  }
}

TEST(ExactOps, MinAndMaxKeepNanAndOrderZerosInEitherPosition) {
  const Values a = special_values();
  for (const core::Isa isa : test::host_isas()) {
    for (const float b : a) {
      const Values least = call(float_kernels(isa).min, a, Values(a.size(), b));
      const Values most = call(float_kernels(isa).max, a, Values(a.size(), b));
      for (std::size_t i = 0; i < a.size(); ++i) {
        const bool nan = std::isnan(a[i]) || std::isnan(b);
        const bool a_first = a[i] < b || (a[i] == b && std::signbit(a[i]));
        ASSERT_PRED2(identical, least[i], nan ? kNan : a_first ? a[i] : b);
        ASSERT_PRED2(identical, most[i], nan ? kNan : a_first ? b : a[i]);
      }
    }
  }
}

// A checksum cannot say that a result is right, which the tests above do. It says that each CPU
// that runs this gives the same one.
TEST(SameBits, EveryInstructionSetWithFusedMultiplyAddAgrees) {
  Values x;
  for (int i = -20000; i <= 20000; ++i) x.push_back(static_cast<float>(i) * 0.00517F);
  std::vector<core::Isa> isas = test::host_isas();
  std::erase(isas, core::Isa::kPortable);
  if (isas.empty()) GTEST_SKIP() << "this CPU has none of AVX2, AVX-512 and NEON";
  for (const core::Isa isa : isas) {
    std::uint64_t checksum = 0;
    for (const Function& f : kFunctions) {
      for (const float y : call(float_kernels(isa).*f.kernel, x)) {
        checksum = checksum * 1000003 + (std::isnan(y) ? 1 : std::bit_cast<std::uint32_t>(y));
      }
    }
    EXPECT_EQ(checksum, 8120046868040606967ULL) << to_string(isa);
  }
}

}  // namespace
}  // namespace atb::kernels
