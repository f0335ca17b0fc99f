// The f32 routines. Those for integers are in elementwise_integer.cc.
#include "kernels/elementwise.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <utility>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/elementwise.cc"
#include <hwy/foreach_target.h>

#include "kernels/fold-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

template <auto kOp, std::int64_t kUnroll, std::size_t... kArgs>
HWY_NOINLINE void apply(const ConstTile* args, Tile out, std::int64_t rows, std::int64_t cols) {
  const std::array<ConstTile, sizeof...(kArgs)> tiles{args[kArgs]...};
  // Rows without gaps are one long row, which has only one tail.
  const std::int64_t dense = cols * std::int64_t{sizeof(float)};
  if (out.row_bytes == dense && ((tiles[kArgs].row_bytes == dense) && ...)) {
    cols *= std::exchange(rows, 1);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    const std::array<const float*, sizeof...(kArgs)> in{
        reinterpret_cast<const float*>(tiles[kArgs].data + row * tiles[kArgs].row_bytes)...};
    auto* to = reinterpret_cast<float*>(out.data + row * out.row_bytes);
    std::int64_t col = 0;
    if constexpr (kUnroll > 1 && kLanes > 1) {
      for (; col + kUnroll * kLanes <= cols; col += kUnroll * kLanes) {
#pragma GCC unroll 4
        for (std::int64_t i = 0; i < kUnroll * kLanes; i += kLanes) {
          hn::StoreU(kOp(hn::LoadU(kF, in[kArgs] + col + i)...), kF, to + col + i);
        }
      }
    }
    for (; col + kLanes <= cols; col += kLanes) {
      hn::StoreU(kOp(hn::LoadU(kF, in[kArgs] + col)...), kF, to + col);
    }
    if (kLanes > 1 && col < cols) {
      store_partial(kOp(load_partial(in[kArgs] + col, cols - col)...), to + col, cols - col);
    }
  }
}

template <auto kOp>
HWY_NOINLINE void apply_with_scalar(const ConstTile* args, Tile out, std::int64_t rows,
                                    std::int64_t cols) {
  const ConstTile a = args[0];
  const ConstTile b = args[1];
  const std::int64_t dense = cols * std::int64_t{sizeof(float)};
  if (out.row_bytes == dense && a.row_bytes == dense && b.row_bytes == 0) {
    cols *= std::exchange(rows, 1);
  }
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* const from = reinterpret_cast<const float*>(a.data + row * a.row_bytes);
    float element = 0;
    std::memcpy(&element, b.data + row * b.row_bytes, sizeof(element));
    const Floats scalar = splat(element);
    auto* const to = reinterpret_cast<float*>(out.data + row * out.row_bytes);
    for_each_vector(cols, [=](std::int64_t i, auto lanes)
                              HWY_ATTR { lanes.store(kOp(lanes.load(from + i), scalar), to + i); });
  }
}

// An op of a few instructions is unrolled, or the loop would cost as much as it does.
template <Floats (*kOp)(Floats)>
constexpr ElementwiseKernel kUnary = apply<kOp, 4, 0>;
template <Floats (*kOp)(Floats, Floats)>
constexpr ElementwiseKernel kBinary = apply<kOp, 4, 0, 1>;
template <Floats (*kOp)(Floats)>
constexpr ElementwiseKernel kFunction = apply<kOp, 1, 0>;

/// In one loop, GELU is a chain too long for the CPU to overlap with the next, and has more
/// constants than AVX2 has registers. Two loops take a quarter less time.
void apply_gelu(const ConstTile* args, Tile out, std::int64_t rows, std::int64_t cols) {
  constexpr std::int64_t kChunk = 512;
  constexpr std::int64_t kBytes = sizeof(float);
  HWY_ALIGN std::array<std::byte, kChunk * kBytes> exponents;
  const std::int64_t width = std::min(cols, kChunk);
  const std::int64_t height = rows * width <= kChunk ? rows : kChunk / width;
  for (std::int64_t row = 0; row < rows; row += height) {
    for (std::int64_t col = 0; col < cols; col += width) {
      const std::int64_t m = std::min(height, rows - row);
      const std::int64_t n = std::min(width, cols - col);
      const std::array<ConstTile, 2> in{
          {{args[0].data + row * args[0].row_bytes + col * kBytes, args[0].row_bytes},
           {exponents.data(), n * kBytes}}};
      apply<gelu_exponent, 2, 0>(in.data(), {exponents.data(), n * kBytes}, m, n);
      apply<gelu_from_exponent, 2, 0, 1>(
          in.data(), {out.data + row * out.row_bytes + col * kBytes, out.row_bytes}, m, n);
    }
  }
}

template <float (*kOp)(float, float)>
void apply_to_each(const ConstTile* args, Tile out, std::int64_t rows, std::int64_t cols) {
  for (std::int64_t row = 0; row < rows; ++row) {
    const auto* a = reinterpret_cast<const float*>(args[0].data + row * args[0].row_bytes);
    const auto* b = reinterpret_cast<const float*>(args[1].data + row * args[1].row_bytes);
    auto* to = reinterpret_cast<float*>(out.data + row * out.row_bytes);
    for (std::int64_t col = 0; col < cols; ++col) to[col] = kOp(a[col], b[col]);
  }
}

// In double, where a quotient below 2^29 cannot round up to a whole number.
float floor_divide(float a, float b) {
  const auto quotient = static_cast<float>(std::floor(double{a} / double{b}));
  return std::isinf(b) && std::isfinite(a) && a * b < 0 ? -1 : quotient;
}

float modulo(float a, float b) {
  const float remainder = std::fmod(a, b);
  if (remainder == 0) return std::copysign(0.0F, b);
  return (remainder < 0) == (b < 0) ? remainder : remainder + b;
}

// In double, so that the result hardly ever depends on which C library this is.
float power(float a, float b) { return static_cast<float>(std::pow(double{a}, double{b})); }

HWY_INLINE Floats add(Floats a, Floats b) { return hn::Add(a, b); }
HWY_INLINE Floats sub(Floats a, Floats b) { return hn::Sub(a, b); }
HWY_INLINE Floats mul(Floats a, Floats b) { return hn::Mul(a, b); }
HWY_INLINE Floats divide(Floats a, Floats b) { return hn::Div(a, b); }

HWY_INLINE Floats truth(hn::Mask<FloatTag> mask) { return hn::IfThenElseZero(mask, splat(1)); }
HWY_INLINE Floats equal(Floats a, Floats b) { return truth(hn::Eq(a, b)); }
// On x86 Highway's Ne is false for NaN.
HWY_INLINE Floats not_equal(Floats a, Floats b) { return truth(hn::Not(hn::Eq(a, b))); }
HWY_INLINE Floats less(Floats a, Floats b) { return truth(hn::Lt(a, b)); }
HWY_INLINE Floats less_equal(Floats a, Floats b) { return truth(hn::Le(a, b)); }
HWY_INLINE Floats greater(Floats a, Floats b) { return less(b, a); }
HWY_INLINE Floats greater_equal(Floats a, Floats b) { return less_equal(b, a); }
HWY_INLINE Floats is_nan(Floats x) { return not_equal(x, x); }
HWY_INLINE Floats is_inf(Floats x) { return equal(magnitude(x), splat(math::kInfinity)); }

HWY_INLINE Floats logical_and(Floats a, Floats b) { return hn::And(a, b); }
HWY_INLINE Floats logical_or(Floats a, Floats b) { return hn::Or(a, b); }
HWY_INLINE Floats logical_xor(Floats a, Floats b) { return hn::Xor(a, b); }
HWY_INLINE Floats logical_not(Floats x) { return hn::Xor(x, splat(1)); }
HWY_INLINE Floats where(Floats condition, Floats yes, Floats no) {
  return hn::IfThenElse(hn::Eq(condition, hn::Zero(kF)), no, yes);
}

HWY_INLINE Floats with_sign_of(Floats x, Floats y) { return hn::Or(magnitude(y), sign_bit(x)); }

HWY_INLINE Floats neg(Floats x) { return hn::Neg(x); }
HWY_INLINE Floats sign(Floats x) {
  return hn::IfThenElse(hn::Gt(magnitude(x), hn::Zero(kF)), with_sign_of(x, splat(1)), x);
}
HWY_INLINE Floats square(Floats x) { return hn::Mul(x, x); }
// Highway's portable targets do not keep the sign of a zero.
HWY_INLINE Floats floor(Floats x) { return with_sign_of(x, hn::Floor(x)); }
HWY_INLINE Floats ceil(Floats x) { return with_sign_of(x, hn::Ceil(x)); }
HWY_INLINE Floats round(Floats x) { return with_sign_of(x, hn::Round(x)); }
HWY_INLINE Floats reciprocal(Floats x) { return hn::Div(splat(1), x); }
HWY_INLINE Floats sqrt(Floats x) { return hn::Sqrt(x); }
HWY_INLINE Floats rsqrt(Floats x) { return reciprocal(hn::Sqrt(x)); }

constexpr ElementwiseKernels kFloatKernels{
    .add = kBinary<add>,
    .sub = kBinary<sub>,
    .mul = kBinary<mul>,
    .div = kBinary<divide>,
    .floor_div = apply_to_each<floor_divide>,
    .mod = apply_to_each<modulo>,
    .pow = apply_to_each<power>,
    .min = kBinary<minimum>,
    .max = kBinary<maximum>,
    .equal = kBinary<equal>,
    .not_equal = kBinary<not_equal>,
    .less = kBinary<less>,
    .less_equal = kBinary<less_equal>,
    .greater = kBinary<greater>,
    .greater_equal = kBinary<greater_equal>,
    .where = apply<where, 4, 0, 1, 2>,
    .neg = kUnary<neg>,
    .abs = kUnary<magnitude>,
    .sign = kUnary<sign>,
    .square = kUnary<square>,
    .logical_and = kBinary<logical_and>,
    .logical_or = kBinary<logical_or>,
    .logical_xor = kBinary<logical_xor>,
    .logical_not = kUnary<logical_not>,
    .is_nan = kUnary<is_nan>,
    .is_inf = kUnary<is_inf>,
    .floor = kUnary<floor>,
    .ceil = kUnary<ceil>,
    .round = kUnary<round>,
    .reciprocal = kFunction<reciprocal>,
    .sqrt = kFunction<sqrt>,
    .rsqrt = kFunction<rsqrt>,
    .exp = kFunction<exp>,
    .exp_nonpositive = kFunction<exp_nonpositive>,
    .log = kFunction<log>,
    .sin = kFunction<sin>,
    .cos = kFunction<cos>,
    .tanh = kFunction<tanh>,
    .erf = kFunction<erf>,
    .relu = kUnary<relu>,
    .gelu = apply_gelu,
    .gelu_tanh = kFunction<gelu_tanh>,
    .gelu_quick = kFunction<gelu_quick>,
    .silu = kFunction<silu>,
    .sigmoid = kFunction<sigmoid>,
    .add_scalar = apply_with_scalar<add>,
    .sub_scalar = apply_with_scalar<sub>,
    .mul_scalar = apply_with_scalar<mul>,
    .div_scalar = apply_with_scalar<divide>,
};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::ElementwiseKernels& atb::kernels::float_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kFloatKernels);
}
#endif
