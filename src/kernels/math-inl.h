// Maths on vectors of floats. docs/numerics.md has the error bounds, and tests/kernels checks them.
//
// So that AVX2, AVX-512 and NEON give the same bits, nothing here uses an approximate reciprocal,
// Highway's Min or Max of floats (they differ on NaN and −0), or a conversion to integer.
//
// Each polynomial is a minimax fit, found by Lawson's reweighted least squares on 600 Chebyshev
// nodes. Its coefficients were rounded to f32 from the lowest up, refitting the rest after each.
// The comment beside it gives the function, the interval and the error of the fit alone.
//
// This header is read once per target, so it is guarded by Highway's toggle.
#if defined(ATB_KERNELS_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_MATH_INL_H_
#undef ATB_KERNELS_MATH_INL_H_
#else
#define ATB_KERNELS_MATH_INL_H_
#endif

#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

using BitsTag = hn::RebindToUnsigned<FloatTag>;
using Bits = hn::Vec<BitsTag>;
inline constexpr BitsTag kBits;

HWY_INLINE Floats splat(float x) { return hn::Set(kF, x); }
HWY_INLINE Bits bits_of(Floats x) { return hn::BitCast(kBits, x); }
HWY_INLINE Floats from_bits(Bits x) { return hn::BitCast(kF, x); }

/// |x|. Highway's scalar Abs keeps the sign of −0.
HWY_INLINE Floats magnitude(Floats x) { return hn::AndNot(splat(-0.0F), x); }
HWY_INLINE Floats sign_bit(Floats x) { return hn::And(splat(-0.0F), x); }

/// NaN if either is NaN. −0 counts as less than +0, so the order of the operands never matters.
HWY_INLINE Floats minimum(Floats a, Floats b) {
  // Both survive when they are equal or unordered, and any bits or-ed into a NaN leave a NaN.
  return hn::Or(hn::IfThenZeroElse(hn::Lt(b, a), a), hn::IfThenZeroElse(hn::Lt(a, b), b));
}
HWY_INLINE Floats maximum(Floats a, Floats b) { return hn::Neg(minimum(hn::Neg(a), hn::Neg(b))); }

HWY_INLINE Floats relu(Floats x) { return hn::IfThenZeroElse(hn::Le(x, hn::Zero(kF)), x); }

namespace math {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();
/// Adding this to a float below 2^22 rounds it to an integer, which lands in the sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;
/// The same, and the low bits then hold that integer as a biased exponent.
inline constexpr float kExponentRounder = kRounder + 127;
// ln 2 in two parts, the first so short that its product with an exponent is exact.
inline constexpr float kLn2High = 0x1.62e4p-1F;
inline constexpr float kLn2Low = static_cast<float>(std::numbers::ln2 - kLn2High);

/// c0 + c1·x + c2·x² + ...
template <class... Rest>
HWY_INLINE Floats polynomial([[maybe_unused]] Floats x, float c0, Rest... rest) {
  if constexpr (sizeof...(rest) == 0) {
    return splat(c0);
  } else {
    return hn::MulAdd(polynomial(x, rest...), x, splat(c0));
  }
}

/// 2^n from n + kExponentRounder, for n in [−126, 127]; and 0 for n = −127.
HWY_INLINE Floats power_of_two(Floats rounded) {
  return from_bits(hn::ShiftLeft<23>(bits_of(rounded)));
}

/// x − n·ln 2
HWY_INLINE Floats less_ln2(Floats x, Floats n) {
  return hn::NegMulAdd(n, splat(kLn2Low), hn::NegMulAdd(n, splat(kLn2High), x));
}

/// min(|x|, limit), and `limit` for NaN.
HWY_INLINE Floats magnitude_up_to(Floats x, float limit) {
  return from_bits(hn::Min(bits_of(magnitude(x)), bits_of(splat(limit))));
}

}  // namespace math

HWY_INLINE Floats exp(Floats x) {
  // Past these the result is 0 or ∞ anyway.
  x = hn::IfThenElse(hn::Lt(x, splat(-104)), splat(-104), x);
  x = hn::IfThenElse(hn::Gt(x, splat(89)), splat(89), x);
  const Floats rounder = splat(math::kExponentRounder);
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Floats n = hn::Sub(rounded, rounder);
  const Floats r = math::less_ln2(x, n);
  // e^r on ±ln 2 / 2; relative 3e-9.
  const Floats p = math::polynomial(r, 1.0F, 1.0F, 0.49999994F, 0.16666521F, 0.041668266F,
                                    0.008368676F, 0.0013820744F);
  // 2^n may not be a normal float, so it is applied in two halves.
  const Floats half = hn::MulAdd(n, splat(0.5F), rounder);
  const Floats rest = hn::Sub(rounded, hn::Sub(half, rounder));
  return hn::Mul(hn::Mul(p, math::power_of_two(half)), math::power_of_two(rest));
}

/// exp for x ≤ 0 or NaN at half the cost. Exactly 1 at 0, and exactly 0 below −87.
HWY_INLINE Floats exp_nonpositive(Floats x) {
  const Floats rounder = splat(math::kExponentRounder);
  const Floats rounded = hn::MulAdd(x, splat(std::numbers::log2e_v<float>), rounder);
  const Floats n = hn::Sub(rounded, rounder);
  // Fused, one step is enough: ln 2 happens to lie within 2e-9 of a float.
  const Floats r = HWY_NATIVE_FMA ? hn::NegMulAdd(n, splat(std::numbers::ln2_v<float>), x)
                                  : math::less_ln2(x, n);
  // e^r on ±ln 2 / 2; relative 9e-8.
  const Floats p =
      math::polynomial(r, 1.0F, 0.9999997F, 0.49999148F, 0.16667649F, 0.041898157F, 0.00828962F);
  return hn::IfThenZeroElse(hn::Lt(x, splat(-87)), hn::Mul(p, math::power_of_two(rounded)));
}

HWY_INLINE Floats log(Floats x) {
  const auto denormal = hn::Lt(x, splat(std::numeric_limits<float>::min()));
  const Bits normal = bits_of(hn::IfThenElse(denormal, hn::Mul(x, splat(0x1p23F)), x));
  // x = 2^n·(1 + f) with 1 + f in [√½, √2). The offset carries into the exponent at √2.
  const Bits low = bits_of(splat(std::numbers::sqrt2_v<float> / 2));
  const Bits shifted = hn::Add(normal, hn::Sub(bits_of(splat(1)), low));
  const Floats f =
      hn::Sub(from_bits(hn::Add(hn::And(shifted, hn::Set(kBits, 0x7FFFFF)), low)), splat(1));
  const Floats n = hn::Sub(
      from_bits(hn::Or(hn::ShiftRight<23>(shifted), bits_of(splat(math::kRounder)))),
      hn::IfThenElse(denormal, splat(math::kExponentRounder + 23), splat(math::kExponentRounder)));
  // ln(1 + f) = f + f²·p on [√½ − 1, √2 − 1]; relative 4e-9.
  const Floats p =
      math::polynomial(f, -0.49999988F, 0.33333325F, -0.25001603F, 0.20002007F, -0.16608667F,
                       0.14180925F, -0.13245265F, 0.12911116F, -0.07624942F);
  const Floats small = hn::MulAdd(hn::Mul(f, f), p, hn::Mul(n, splat(math::kLn2Low)));
  Floats y = hn::MulAdd(n, splat(math::kLn2High), hn::Add(f, small));
  y = hn::IfThenElse(hn::Lt(x, splat(math::kInfinity)), y, x);
  y = hn::IfThenElse(hn::Eq(x, hn::Zero(kF)), splat(-math::kInfinity), y);
  return hn::IfThenElse(hn::Lt(x, hn::Zero(kF)), splat(std::numeric_limits<float>::quiet_NaN()), y);
}

HWY_INLINE Floats tanh(Floats x) {
  const Floats a = magnitude(x);
  const Floats square = hn::Mul(a, a);
  // tanh a = a + a³·p on [0, 0.625]; relative 4e-9.
  const Floats p = math::polynomial(square, -0.33333284F, 0.13331486F, -0.053743172F, 0.020649709F,
                                    -0.005716203F);
  const Floats inner = hn::MulAdd(hn::Mul(p, square), a, a);
  const Floats e = exp_nonpositive(hn::Mul(a, splat(-2)));
  const Floats outer = hn::Sub(splat(1), hn::Div(hn::Add(e, e), hn::Add(e, splat(1))));
  return hn::Or(hn::IfThenElse(hn::Lt(a, splat(0.625F)), inner, outer), sign_bit(x));
}

HWY_INLINE Floats sigmoid(Floats x) {
  const Floats e = exp_nonpositive(hn::Or(x, splat(-0.0F)));
  return hn::Div(hn::IfThenElse(hn::Lt(x, hn::Zero(kF)), e, splat(1)), hn::Add(e, splat(1)));
}

HWY_INLINE Floats erf(Floats x) {
  const Floats a = magnitude(x);
  // erf a = a + a·p on [0, 1]; relative 2e-9.
  const Floats p = math::polynomial(hn::Mul(a, a), 0.12837917F, -0.3761263F, 0.11283618F,
                                    -0.026855126F, 0.005190734F, -0.00080307614F, 7.920368e-05F);
  // erf a = 1 − e^q on [1, 4]; absolute 2e-8. From there on it rounds to 1.
  const Floats q =
      math::polynomial(hn::Sub(math::magnitude_up_to(x, 4), splat(1)), -1.8496056F, -2.63896F,
                       -0.8432181F, -0.04104715F, 0.009046319F, -0.0011569681F);
  const Floats outer = hn::Sub(splat(1), exp_nonpositive(q));
  return hn::Or(hn::IfThenElse(hn::Ge(a, splat(1)), outer, hn::MulAdd(a, p, a)), sign_bit(x));
}

namespace math {

/// sin(|x| + quarters·π/2), for `quarters` of 0 or 1.
HWY_INLINE Floats shifted_sine(Floats x, std::uint32_t quarters) {
  const Floats a = magnitude(x);
  const Floats rounded = hn::MulAdd(a, splat(2 * std::numbers::inv_pi_v<float>), splat(kRounder));
  const Floats n = hn::Sub(rounded, splat(kRounder));
  // r = a − n·π/2, with π/2 as the sum of three floats.
  Floats r = hn::NegMulAdd(n, splat(1.5707964F), a);
  r = hn::NegMulAdd(n, splat(-4.371139e-08F), r);
  r = hn::NegMulAdd(n, splat(-1.7151245e-15F), r);
  const Floats square = hn::Mul(r, r);
  // sin r = r + r³·p and cos r on ±0.8; relative 4e-9 and 2e-10.
  const Floats p = polynomial(square, -0.16666654F, 0.008332098F, -0.00019506023F);
  const Floats sine = hn::MulAdd(hn::Mul(p, square), r, r);
  const Floats cosine =
      polynomial(square, 1.0F, -0.5F, 0.041666646F, -0.0013887291F, 2.4428646e-05F);
  const Bits quadrant = hn::Add(bits_of(rounded), hn::Set(kBits, quarters));
  const auto odd = hn::RebindMask(kF, hn::TestBit(quadrant, hn::Set(kBits, 1)));
  const Floats y =
      hn::Xor(hn::IfThenElse(odd, cosine, sine), sign_bit(from_bits(hn::ShiftLeft<30>(quadrant))));

  // The reduction needs a fused multiply-add, and more of π as the argument grows.
  constexpr float kLimit = HWY_NATIVE_FMA ? 1e5F : 0.75F;
  if (HWY_LIKELY(hn::AllFalse(kF, hn::Gt(a, splat(kLimit))))) return y;
  HWY_ALIGN float angles[kLanes];
  HWY_ALIGN float results[kLanes];
  hn::Store(a, kF, angles);
  hn::Store(y, kF, results);
  for (std::int64_t i = 0; i < kLanes; ++i) {
    const double angle = angles[i];
    if (angle > kLimit) {
      results[i] = static_cast<float>(quarters == 0 ? std::sin(angle) : std::cos(angle));
    }
  }
  return hn::Load(kF, results);
}

/// x·sigmoid(z), where z goes to −∞ with x.
HWY_INLINE Floats gated(Floats x, Floats z) {
  const Floats gate = sigmoid(z);
  return hn::IfThenZeroElse(hn::Eq(gate, hn::Zero(kF)), hn::Mul(x, gate));
}

}  // namespace math

HWY_INLINE Floats sin(Floats x) { return hn::Xor(math::shifted_sine(x, 0), sign_bit(x)); }
HWY_INLINE Floats cos(Floats x) { return math::shifted_sine(x, 1); }

HWY_INLINE Floats silu(Floats x) { return math::gated(x, x); }
HWY_INLINE Floats gelu_quick(Floats x) { return math::gated(x, hn::Mul(x, splat(1.702F))); }

HWY_INLINE Floats gelu_tanh(Floats x) {
  // (1 + tanh z)/2 = sigmoid(2z)
  constexpr double kScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return math::gated(x, hn::Mul(x, math::polynomial(hn::Mul(x, x), static_cast<float>(kScale),
                                                    static_cast<float>(kScale * 0.044715))));
}

// Exact GELU is x·Φ(x) = max(x, 0) − a·Φ(−a) with a = |x|, which needs no division and no second
// interval. It comes in two halves: gelu(x) = gelu_from_exponent(x, gelu_exponent(x)).

/// The exponent falls all the way to this a, where it rounds to −127 and so gives a tail of 0.
inline constexpr float kGeluLimit = 10.1875F;

/// log2 Φ(−a) on [0, 6]; absolute 2e-8 in max(a, 1)·Φ(−a).
HWY_INLINE Floats gelu_exponent(Floats x) {
  return math::polynomial(math::magnitude_up_to(x, kGeluLimit), -1.0F, -1.151106F, -0.4591986F,
                          -0.05253279F, 0.0071258256F, -0.00019100876F, -0.00016154477F,
                          3.378375e-05F, -2.3382643e-06F);
}

HWY_INLINE Floats gelu_from_exponent(Floats x, Floats exponent) {
  const Floats rounder = splat(math::kExponentRounder);
  const Floats rounded = hn::Add(exponent, rounder);
  // 2^f on ±1/2; relative 9e-8.
  const Floats p = math::polynomial(hn::Sub(exponent, hn::Sub(rounded, rounder)), 1.0F, 0.693147F,
                                    0.24022247F, 0.055507112F, 0.009671294F, 0.0013269406F);
  const Floats scale = hn::Mul(math::magnitude_up_to(x, kGeluLimit), math::power_of_two(rounded));
  return hn::NegMulAdd(scale, p, relu(x));
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
