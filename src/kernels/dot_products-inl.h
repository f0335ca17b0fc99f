// The instructions that gemm_dot-inl.h is built on, for each instruction set. Each has `Exact`,
// which needs no extension, and `Extended`, which is the same if there is none.
//
// They are assembly for two reasons. Highway has no target for most of these extensions, and
// assembly needs none. And given the choice, GCC reorders the sums until it runs out of registers.
#if defined(ATB_KERNELS_DOT_PRODUCTS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_DOT_PRODUCTS_INL_H_
#undef ATB_KERNELS_DOT_PRODUCTS_INL_H_
#else
#define ATB_KERNELS_DOT_PRODUCTS_INL_H_
#endif

#ifdef __aarch64__
#include <arm_neon.h>
#endif

#include "kernels/gemm_dot-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE::dot {

#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3

template <RowForm kForm>
struct X86 : PlainSums<kLanes, kLanes == 16 ? 24 : 12, kForm> {
  template <class Reals>
  static HWY_INLINE Reals fma(Reals a, Reals b, Reals c) {
    return hn::MulAdd(Floats{a}, Floats{b}, Floats{c}).raw;
  }
  static HWY_INLINE auto from_bf16(const std::byte* from) {
    return hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToUnsigned<FloatTag>(),
                                           hn::LoadU(hn::Rebind<std::uint16_t, FloatTag>(),
                                                     reinterpret_cast<const std::uint16_t*>(from))))
        .raw;
  }
};

struct Exact : X86<RowForm::kWords> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    Lanes products;
    asm volatile("vpmaddwd %3, %2, %1\n vpaddd %1, %0, %0"
                 : "+v"(sum), "=v"(products)
                 : "v"(weights), "v"(a));
  }
};

struct Shorts : X86<RowForm::kHalfBytes> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    Lanes products;
    asm volatile("vpmaddubsw %3, %2, %1\n vpaddw %1, %0, %0"
                 : "+v"(sum), "=v"(products)
                 : "v"(weights), "v"(a));
  }
  static HWY_INLINE Lanes total(Sum sum) {
    asm volatile("vpmaddwd %1, %0, %0" : "+v"(sum) : "vm"(Lanes{} + 0x00010001U));
    return sum;
  }
};

struct Extended : X86<RowForm::kBytes> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
#if HWY_TARGET == HWY_AVX3
    asm volatile("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(a));
#else
    asm volatile("%{vex%} vpdpbusd %2, %1, %0" : "+x"(sum) : "x"(weights), "x"(a));
#endif
  }
};

#if HWY_TARGET == HWY_AVX3
/// For weights with scales. Storing 24 totals after each span costs more than the loads that a
/// tile of half the width adds.
struct Scaled : Extended {
  static constexpr int kSums = 12;
  static constexpr bool kHoldsTotals = true;
};

struct Bf16 : X86<RowForm::kBf16> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    asm volatile("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(a));
  }
};
#endif

#elif HWY_ARCH_ARM_A64

template <int kSums, RowForm kForm = RowForm::kBytes>
struct Neon : PlainSums<4, kSums, kForm> {
  static constexpr bool kSigned = true;
  static HWY_INLINE float32x4_t fma(float32x4_t a, float32x4_t b, float32x4_t c) {
    return vfmaq_f32(c, a, b);
  }
  static HWY_INLINE uint32x4_t from_bf16(const std::byte* from) {
    return vshll_n_u16(load<uint16x4_t>(from), 16);
  }
};

/// Each row of the panel has two lanes until the end.
struct Exact : Neon<12> {
  struct Sum {
    int32x4_t low, high;
  };
  static HWY_INLINE Sum start(Lanes /*zeros*/) { return {vdupq_n_s32(0), vdupq_n_s32(0)}; }
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    const auto x = as<int8x16_t>(weights);
    const auto y = as<int8x16_t>(a);
    sum.low = vpadalq_s16(sum.low, vmull_s8(vget_low_s8(x), vget_low_s8(y)));
    sum.high = vpadalq_s16(sum.high, vmull_high_s8(x, y));
  }
  static HWY_INLINE Lanes total(Sum sum) { return as<Lanes>(vpaddq_s32(sum.low, sum.high)); }
};

// The GNU assembler takes these two only on Armv8.2 or later. `.arch` holds for the rest of the
// function and emits nothing, so it also allows whatever else the compiler may have been told to
// use.
struct Extended : Neon<24> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    asm volatile(".arch armv8.6-a+crypto+sve2\n sdot %0.4s, %1.16b, %2.16b"
                 : "+w"(sum)
                 : "w"(weights), "w"(a));
  }
};

struct Bf16 : Neon<24, RowForm::kBf16> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    asm volatile(".arch armv8.6-a+crypto+sve2\n bfdot %0.4s, %1.8h, %2.8h"
                 : "+w"(sum)
                 : "w"(weights), "w"(a));
  }
};

#else

/// A product of two bytes fits 16 bits, and every vector unit can multiply those.
struct Exact : PlainSums<4, 8> {
  static HWY_INLINE void add(Sum& sum, Lanes weights, Lanes a) {
    using Unsigned = Vector<std::uint16_t, 8>;
    using Signed = Vector<std::int16_t, 8>;
    const auto w = as<Unsigned>(weights);
    sum += pair_sums(as<Lanes>(as<Signed>(w & 0xFF) * (as<Signed>(as<Unsigned>(a) << 8) >> 8))) +
           pair_sums(as<Lanes>(as<Signed>(w >> 8) * (as<Signed>(a) >> 8)));
  }
  static HWY_INLINE Lanes pair_sums(Lanes x) {
    using Signed = Vector<std::int32_t, 4>;
    return as<Lanes>((as<Signed>(x << 16U) >> 16) + (as<Signed>(x) >> 16));
  }
  static HWY_INLINE Reals fma(Reals a, Reals b, Reals c) { return a * b + c; }
  static HWY_INLINE Lanes from_bf16(const std::byte* from) {
    return __builtin_convertvector(load<Vector<std::uint16_t, 4> >(from), Lanes) << 16U;
  }
};

using Extended = Exact;

#endif

}  // namespace atb::kernels::HWY_NAMESPACE::dot
HWY_AFTER_NAMESPACE();

#endif
