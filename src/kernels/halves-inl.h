// Widening 16-bit floats to f32.
//
// This header is read once per target, so it is guarded by Highway's toggle.
#if defined(ATB_KERNELS_HALVES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_HALVES_INL_H_
#undef ATB_KERNELS_HALVES_INL_H_
#else
#define ATB_KERNELS_HALVES_INL_H_
#endif

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

inline constexpr hn::Rebind<std::uint16_t, FloatTag> kHalves;
using Halves = hn::Vec<decltype(kHalves)>;

/// Between the exponents of f32 and f16, in the place of the former's.
inline constexpr std::uint32_t kBiasDifference = (127U - 15U) << 23U;

HWY_INLINE Bits bits(std::uint32_t value) { return hn::Set(kBits, value); }

HWY_INLINE Bits where(hn::Mask<FloatTag> mask, Bits yes, Bits no) {
  return hn::IfThenElse(hn::RebindMask(kBits, mask), yes, no);
}

HWY_INLINE Floats from_bf16(Halves x) {
  return from_bits(hn::ShiftLeft<16>(hn::PromoteTo(kBits, x)));
}

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64

HWY_INLINE Floats from_f16(Halves x) {
  return hn::PromoteTo(kF, hn::BitCast(hn::Rebind<hwy::float16_t, FloatTag>(), x));
}

#else  // Where Highway emulates f16 it loses infinities and NaN. This gives x86's bits.

HWY_INLINE Floats from_f16(Halves half) {
  const Bits x = hn::PromoteTo(kBits, half);
  const Bits fields = hn::ShiftLeft<13>(hn::And(x, bits(0x7FFF)));
  const Floats normal = from_bits(hn::Add(fields, bits(kBiasDifference)));
  // Read as normal, a denormal d comes out as (2^−14 + d)/2, and ∞ as 2^16.
  const Floats denormal = hn::Sub(hn::Add(normal, normal), splat(0x1p-14F));
  Bits y = where(hn::Lt(normal, splat(0x1p-14F)), bits_of(denormal), bits_of(normal));
  y = where(hn::Eq(normal, splat(0x1p16F)), bits(0x7F800000), y);
  y = where(hn::Gt(normal, splat(0x1p16F)), hn::Or(fields, bits(0x7FC00000)), y);
  return hn::Or(from_bits(y), sign_bit(from_bits(hn::ShiftLeft<16>(x))));
}

#endif

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
