/* The functions that generated C calls for one element, written so that a compiler can vectorise
 * them. They follow src/kernels/math-inl.h step by step, which has the reasons, and give its bits
 * wherever there is a fused multiply-add. Only sin and cos are the C library's instead.
 *
 * This is also OpenCL C and CUDA, after a prelude that stands in for the first block. So it has no
 * pointers, no signed overflow, and doubles only where it asks for them. */
#ifndef ATB_DETAIL_KERNEL_MATH_H_
#define ATB_DETAIL_KERNEL_MATH_H_

#ifndef ATB_INLINE
#include <math.h>
#include <stdint.h>

#define ATB_INLINE static inline __attribute__((always_inline, unused))
#define ATB_LEADING_ZEROS __builtin_clzll
#define ATB_HAS_DOUBLES 1
#if defined(__FMA__) || defined(__ARM_FEATURE_FMA)
#define ATB_HAS_FMA 1
#else
#define ATB_HAS_FMA 0
#endif
#endif

ATB_INLINE float atb_fma(float a, float b, float c) {
  return ATB_HAS_FMA ? fmaf(a, b, c) : a * b + c;
}

union AtbWord {
  float x;
  uint32_t bits;
};

ATB_INLINE uint32_t atb_bits(float x) {
  union AtbWord word;
  word.x = x;
  return word.bits;
}

ATB_INLINE float atb_float(uint32_t bits) {
  union AtbWord word;
  word.bits = bits;
  return word.x;
}

/* A choice by masks. A compiler may turn ?: into a branch, and then not vectorise it. */
ATB_INLINE float atb_where_f32(int condition, float yes, float no) {
  const uint32_t mask = -(uint32_t)condition;
  return atb_float((atb_bits(yes) & mask) | (atb_bits(no) & ~mask));
}

/* Integers of any type, as i64. */

ATB_INLINE int64_t atb_add(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }
ATB_INLINE int64_t atb_sub(int64_t a, int64_t b) { return (int64_t)((uint64_t)a - (uint64_t)b); }
ATB_INLINE int64_t atb_mul(int64_t a, int64_t b) { return (int64_t)((uint64_t)a * (uint64_t)b); }
ATB_INLINE int64_t atb_neg(int64_t a) { return atb_sub(0, a); }
ATB_INLINE int64_t atb_min(int64_t a, int64_t b) { return a < b ? a : b; }
ATB_INLINE int64_t atb_max(int64_t a, int64_t b) { return a < b ? b : a; }
ATB_INLINE int64_t atb_abs(int64_t a) { return a < 0 ? atb_neg(a) : a; }
ATB_INLINE int64_t atb_sign(int64_t a) { return (a > 0) - (a < 0); }
ATB_INLINE int64_t atb_square(int64_t a) { return atb_mul(a, a); }
ATB_INLINE int64_t atb_div(int64_t a, int64_t b) {
  return b == 0 ? 0 : b == -1 ? atb_neg(a) : a / b;
}

ATB_INLINE int64_t atb_mod(int64_t a, int64_t b) {
  const int64_t rest = b == 0 || b == -1 ? 0 : a % b;
  return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

ATB_INLINE int64_t atb_floor_div(int64_t a, int64_t b) {
  return atb_div(a, b) - (atb_mod(a, b) != 0 && (a < 0) != (b < 0));
}

ATB_INLINE int64_t atb_pow(int64_t base, int64_t exponent) {
  int64_t result = exponent >= 0 || base == 1 || base == -1;
  for (uint64_t rest = (uint64_t)exponent; rest != 0; rest >>= 1, base = atb_square(base)) {
    if (rest & 1) result = atb_mul(result, base);
  }
  return result;
}

/* The iterations of a loop. */
ATB_INLINE int64_t atb_count(int64_t begin, int64_t end, int64_t step) {
  const int64_t length = atb_sub(end, begin);
  return end <= begin ? 0 : length < 0 ? INT64_MAX / step : (length - 1) / step + 1;
}

/* Casts. f16 and bf16 are held as their bits. */

ATB_INLINE int64_t atb_saturate(float x, int64_t least, int64_t most) {
  return x <= (float)least ? least : x >= (float)most ? most : x != x ? 0 : (int64_t)x;
}

/* As an f32 that rounds to 16 bits as the integer itself would. */
ATB_INLINE float atb_round_to_odd(int64_t x) {
  const uint64_t size = x < 0 ? -(uint64_t)x : (uint64_t)x;
  const uint64_t low = size >> 24 == 0 ? 0 : ((uint64_t)1 << (40 - ATB_LEADING_ZEROS(size))) - 1;
  const float rounded = (float)(size & low ? (size & ~low) | (low + 1) : size);
  return x < 0 ? -rounded : rounded;
}

ATB_INLINE float atb_from_bf16(uint16_t x) { return atb_float((uint32_t)x << 16); }

ATB_INLINE uint16_t atb_to_bf16(float x) {
  const uint32_t bits = atb_bits(x);
  return (uint16_t)((x != x ? bits | 0x400000 : bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

ATB_INLINE float atb_from_f16(uint16_t x) {
  const uint32_t size = (uint32_t)(x & 0x7FFF) << 13;
  /* No denormal f32 arises, which a GPU may take for 0. */
  const float number = atb_where_f32(size < 0x800000, atb_float(size | 0x38800000) - 0x1p-14f,
                                     atb_float(size + 0x38000000));
  const float y = atb_where_f32(size >= 0xF800000, atb_float(size | 0x7F800000), number);
  return atb_float(atb_bits(y) | (uint32_t)(x & 0x8000) << 16);
}

ATB_INLINE uint16_t atb_to_f16(float x) {
  const uint32_t size = atb_bits(x) & 0x7FFFFFFF;
  /* Beside 1/2, the last place of an f32 is that of a denormal f16. */
  const uint32_t small = atb_bits(atb_float(size) + 0.5f) - atb_bits(0.5f);
  const uint32_t normal = (size - 0x38000000 + 0xFFF + (size >> 13 & 1)) >> 13;
  const uint32_t y = size > 0x7F800000    ? 0x7E00
                     : size >= 0x47800000 ? 0x7C00
                     : size < 0x38800000  ? small
                                          : normal;
  return (uint16_t)(y | (atb_bits(x) >> 16 & 0x8000));
}

/* f32 */

ATB_INLINE float atb_add_f32(float a, float b) { return a + b; }
ATB_INLINE float atb_square_f32(float x) { return x * x; }
ATB_INLINE float atb_abs_f32(float x) { return fabsf(x); }
ATB_INLINE float atb_sign_f32(float x) {
  return atb_where_f32(fabsf(x) > 0, copysignf(1.0f, x), x);
}
ATB_INLINE float atb_floor_f32(float x) { return floorf(x); }
ATB_INLINE float atb_ceil_f32(float x) { return ceilf(x); }
ATB_INLINE float atb_round_f32(float x) { return rintf(x); }
ATB_INLINE float atb_reciprocal_f32(float x) { return 1 / x; }
ATB_INLINE float atb_sqrt_f32(float x) { return sqrtf(x); }
ATB_INLINE float atb_rsqrt_f32(float x) { return 1 / sqrtf(x); }
ATB_INLINE float atb_sin_f32(float x) { return sinf(x); }
ATB_INLINE float atb_cos_f32(float x) { return cosf(x); }
ATB_INLINE float atb_relu_f32(float x) { return atb_where_f32(x <= 0, 0, x); }
ATB_INLINE int atb_is_nan_f32(float x) { return x != x; }
ATB_INLINE int atb_is_inf_f32(float x) { return fabsf(x) == INFINITY; }

ATB_INLINE float atb_min_f32(float a, float b) {
  return atb_float(atb_bits(atb_where_f32(b < a, 0, a)) | atb_bits(atb_where_f32(a < b, 0, b)));
}
ATB_INLINE float atb_max_f32(float a, float b) { return -atb_min_f32(-a, -b); }

/* For reductions, which leave the sign of a zero to their order. `a` is the running result, so the
 * test for NaN waits only for `b`. */
ATB_INLINE float atb_nan_if(int condition, float x) {
  return atb_float(atb_bits(x) | -(uint32_t)condition);
}
ATB_INLINE float atb_reduce_min_f32(float a, float b) { return atb_nan_if(b != b, b < a ? b : a); }
ATB_INLINE float atb_reduce_max_f32(float a, float b) { return atb_nan_if(b != b, b > a ? b : a); }

#if ATB_HAS_DOUBLES
ATB_INLINE float atb_pow_f32(float a, float b) { return (float)pow((double)a, (double)b); }

ATB_INLINE float atb_floor_div_f32(float a, float b) {
  return isinf(b) && isfinite(a) && a * b < 0 ? -1 : (float)floor((double)a / b);
}
#endif

ATB_INLINE float atb_mod_f32(float a, float b) {
  const float rest = fmodf(a, b);
  return rest == 0 ? copysignf(0.0f, b) : (rest < 0) == (b < 0) ? rest : rest + b;
}

#define ATB_ROUNDER (0x1.8p23f + 127)
#define ATB_LN2_HIGH 0x1.62e4p-1f
#define ATB_LN2_LOW 0x1.7f7d1cp-20f /* ln 2, less the above */

/* c0 + c1 * x + ..., with this many terms. */
ATB_INLINE float atb_horner5(float x, float c0, float c1, float c2, float c3, float c4) {
  return atb_fma(atb_fma(atb_fma(atb_fma(c4, x, c3), x, c2), x, c1), x, c0);
}
ATB_INLINE float atb_horner6(float x, float c0, float c1, float c2, float c3, float c4, float c5) {
  return atb_fma(atb_horner5(x, c1, c2, c3, c4, c5), x, c0);
}
ATB_INLINE float atb_horner7(float x, float c0, float c1, float c2, float c3, float c4, float c5,
                             float c6) {
  return atb_fma(atb_horner6(x, c1, c2, c3, c4, c5, c6), x, c0);
}
ATB_INLINE float atb_horner9(float x, float c0, float c1, float c2, float c3, float c4, float c5,
                             float c6, float c7, float c8) {
  return atb_fma(atb_fma(atb_horner7(x, c2, c3, c4, c5, c6, c7, c8), x, c1), x, c0);
}

ATB_INLINE float atb_power_of_two(float rounded) { return atb_float(atb_bits(rounded) << 23); }

ATB_INLINE float atb_less_ln2(float x, float n) {
  return atb_fma(n, -ATB_LN2_LOW, atb_fma(n, -ATB_LN2_HIGH, x));
}

ATB_INLINE float atb_magnitude_up_to(float x, float limit) {
  return atb_where_f32(fabsf(x) < limit, fabsf(x), limit);
}

ATB_INLINE float atb_with_sign_of(float x, float y) {
  return atb_float(atb_bits(y) | (atb_bits(x) & 0x80000000));
}

ATB_INLINE float atb_exp_f32(float x) {
  x = atb_where_f32(x < -104, -104, x);
  x = atb_where_f32(x > 89, 89, x);
  const float rounded = atb_fma(x, 1.44269504f, ATB_ROUNDER);
  const float n = rounded - ATB_ROUNDER;
  const float p = atb_horner7(atb_less_ln2(x, n), 1.0f, 1.0f, 0.49999994f, 0.16666521f,
                              0.041668266f, 0.008368676f, 0.0013820744f);
  const float part = atb_fma(n, 0.5f, ATB_ROUNDER);
  return p * atb_power_of_two(part) * atb_power_of_two(rounded - (part - ATB_ROUNDER));
}

ATB_INLINE float atb_exp_nonpositive_f32(float x) {
  const float rounded = atb_fma(x, 1.44269504f, ATB_ROUNDER);
  const float n = rounded - ATB_ROUNDER;
  const float r = ATB_HAS_FMA ? atb_fma(n, -0.693147181f, x) : atb_less_ln2(x, n);
  const float p =
      atb_horner6(r, 1.0f, 0.9999997f, 0.49999148f, 0.16667649f, 0.041898157f, 0.00828962f);
  return atb_where_f32(x < -87, 0, p * atb_power_of_two(rounded));
}

ATB_INLINE float atb_log_f32(float x) {
  const int denormal = x < 0x1p-126f;
  const uint32_t low = atb_bits(0.707106781f);
  const uint32_t shifted = atb_bits(atb_where_f32(denormal, x * 0x1p23f, x)) + (atb_bits(1) - low);
  const float f = atb_float((shifted & 0x7FFFFF) + low) - 1;
  const float n = atb_float(shifted >> 23 | atb_bits(0x1.8p23f)) -
                  atb_where_f32(denormal, ATB_ROUNDER + 23, ATB_ROUNDER);
  const float p = atb_horner9(f, -0.49999988f, 0.33333325f, -0.25001603f, 0.20002007f, -0.16608667f,
                              0.14180925f, -0.13245265f, 0.12911116f, -0.07624942f);
  const float y = atb_fma(n, ATB_LN2_HIGH, f + atb_fma(f * f, p, n * ATB_LN2_LOW));
  return atb_where_f32(x < 0, NAN,
                       atb_where_f32(x == 0, -INFINITY, atb_where_f32(x < INFINITY, y, x)));
}

ATB_INLINE float atb_tanh_f32(float x) {
  const float a = fabsf(x);
  const float p =
      atb_horner5(a * a, -0.33333284f, 0.13331486f, -0.053743172f, 0.020649709f, -0.005716203f);
  const float e = atb_exp_nonpositive_f32(a * -2);
  return atb_with_sign_of(
      x, atb_where_f32(a < 0.625f, atb_fma(p * (a * a), a, a), 1 - (e + e) / (e + 1)));
}

ATB_INLINE float atb_sigmoid_f32(float x) {
  const float e = atb_exp_nonpositive_f32(-fabsf(x));
  return atb_where_f32(x < 0, e, 1) / (e + 1);
}

ATB_INLINE float atb_erf_f32(float x) {
  const float a = fabsf(x);
  const float p = atb_horner7(a * a, 0.12837917f, -0.3761263f, 0.11283618f, -0.026855126f,
                              0.005190734f, -0.00080307614f, 7.920368e-05f);
  const float q = atb_horner6(atb_magnitude_up_to(x, 4) - 1, -1.8496056f, -2.63896f, -0.8432181f,
                              -0.04104715f, 0.009046319f, -0.0011569681f);
  return atb_with_sign_of(x,
                          atb_where_f32(a >= 1, 1 - atb_exp_nonpositive_f32(q), atb_fma(a, p, a)));
}

ATB_INLINE float atb_gated(float x, float z) {
  const float gate = atb_sigmoid_f32(z);
  return atb_where_f32(gate == 0, 0, x * gate);
}

ATB_INLINE float atb_silu_f32(float x) { return atb_gated(x, x); }
ATB_INLINE float atb_gelu_quick_f32(float x) { return atb_gated(x, x * 1.702f); }

ATB_INLINE float atb_gelu_tanh_f32(float x) {
  /* sqrt(8 / pi) * (0.044715 * x * x + 1) */
  return atb_gated(x, x * atb_fma(0x1.2444f2p-4f, x * x, 0x1.988454p0f));
}

ATB_INLINE float atb_gelu_f32(float x) {
  const float a = atb_magnitude_up_to(x, 10.1875f);
  const float exponent =
      atb_horner9(a, -1.0f, -1.151106f, -0.4591986f, -0.05253279f, 0.0071258256f, -0.00019100876f,
                  -0.00016154477f, 3.378375e-05f, -2.3382643e-06f);
  const float rounded = exponent + ATB_ROUNDER;
  const float p = atb_horner6(exponent - (rounded - ATB_ROUNDER), 1.0f, 0.693147f, 0.24022247f,
                              0.055507112f, 0.009671294f, 0.0013269406f);
  return atb_fma(-(a * atb_power_of_two(rounded)), p, atb_relu_f32(x));
}

#endif /* ATB_DETAIL_KERNEL_MATH_H_ */
