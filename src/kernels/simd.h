// What a kernel file needs in order to be compiled once for each instruction set.
//
// A family is a struct of function pointers, declared in its header with a function that returns
// the struct for an Isa. Its .cc file has this form:
//
//   #include "kernels/family.h"
//
//   #undef HWY_TARGET_INCLUDE
//   #define HWY_TARGET_INCLUDE "kernels/family.cc"
//   #include <hwy/foreach_target.h>
//
//   #include "kernels/simd.h"
//
//   HWY_BEFORE_NAMESPACE();
//   namespace atb::kernels::HWY_NAMESPACE {
//   namespace {
//   ...
//   constexpr Family kFamily{...};
//   }
//   }
//   HWY_AFTER_NAMESPACE();
//
//   #if HWY_ONCE
//   const Family& atb::kernels::family(core::Isa isa) { return ATB_FOR_ISA(isa, kFamily); }
//   #endif
//
// Vectors have 16 (AVX-512), 8 (AVX2), 4 (NEON), or 4 or 1 (portable) floats. To give the same bits
// with each, a sum along a row keeps the same partial sums whatever the vector size, a tail uses
// the same arithmetic as the body, and each FMA is written as MulAdd. Only the portable target,
// whose MulAdd rounds twice, differs.
//
// This header is read once per target, so it is guarded by Highway's toggle.
#if defined(ATB_KERNELS_SIMD_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_SIMD_H_
#undef ATB_KERNELS_SIMD_H_
#else
#define ATB_KERNELS_SIMD_H_
#endif

#include <hwy/highway.h>

#include <cstdint>
#include <cstring>

#include "kernels/dispatch.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

inline constexpr core::Isa kIsa = HWY_TARGET == HWY_AVX3   ? core::Isa::kAvx512
                                  : HWY_TARGET == HWY_AVX2 ? core::Isa::kAvx2
                                  : HWY_ARCH_ARM_A64       ? core::Isa::kNeon
                                                           : core::Isa::kPortable;

using FloatTag = hn::ScalableTag<float>;
using Floats = hn::Vec<FloatTag>;
inline constexpr FloatTag kF;
inline constexpr std::int64_t kLanes = hn::MaxLanes(kF);

/// The first `count` < kLanes floats at `from`, then zeros. Touches no other memory.
HWY_INLINE Floats load_partial(const float* from, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float lanes[kLanes] = {};
  for (std::int64_t i = 0; i < kLanes; ++i) {
    if (i < count) lanes[i] = from[i];
  }
  return hn::Load(kF, lanes);
#else
  return hn::MaskedLoad(hn::FirstN(kF, static_cast<std::size_t>(count)), kF, from);
#endif
}

/// Stores the first `count` < kLanes lanes. Touches no other memory.
HWY_INLINE void store_partial(Floats value, float* to, std::int64_t count) {
#if HWY_MEM_OPS_MIGHT_FAULT
  HWY_ALIGN float lanes[kLanes];
  hn::Store(value, kF, lanes);
  for (std::int64_t i = 0; i < kLanes; ++i) {
    if (i < count) to[i] = lanes[i];
  }
#else
  hn::BlendedStore(value, hn::FirstN(kF, static_cast<std::size_t>(count)), kF, to);
#endif
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
