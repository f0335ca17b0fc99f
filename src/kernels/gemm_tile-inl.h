// The innermost loop of GEMM and of attention: a tile of sums held in registers.
#if defined(ATB_KERNELS_GEMM_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_GEMM_TILE_INL_H_
#undef ATB_KERNELS_GEMM_TILE_INL_H_
#else
#define ATB_KERNELS_GEMM_TILE_INL_H_
#endif

#include <cstdint>

#include "kernels/row_cursor.h"
#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

/// How many vectors of sums fit in registers beside the operands.
inline constexpr int kSumVectors = kLanes == 1 ? 32 : kLanes == 16 || HWY_ARCH_ARM_A64 ? 24 : 12;

/// sum += a·b. On x86 the form of the instruction is spelled out: given the choice in an unrolled
/// loop, GCC moves sums from one register to another until it runs out of them.
HWY_INLINE void accumulate(Floats& sum, Floats a, Floats b) {
#if HWY_TARGET == HWY_AVX2 || HWY_TARGET == HWY_AVX3
  asm volatile("vfmadd231ps %2, %1, %0" : "+v"(sum.raw) : "v"(a.raw), "v"(b.raw));
#else
  sum = hn::MulAdd(a, b, sum);
#endif
}

/// sums[r][v] += scalar(r) · vector(v). The shorter side is held in registers while
/// the longer one streams past.
template <int kRows, int kVectors, class Scalar, class Vector>
HWY_INLINE void add_outer_product(Floats (&sums)[kRows][kVectors], const Scalar& scalar,
                                  const Vector& vector) {
  constexpr bool kHoldRows = kRows < kVectors;
  constexpr int kHeld = kHoldRows ? kRows : kVectors;
  Floats held[kHeld];
#pragma GCC unroll 32
  for (int i = 0; i < kHeld; ++i) {
    held[i] = kHoldRows ? hn::Set(kF, scalar(i)) : vector(i);
  }
#pragma GCC unroll 32
  for (int j = 0; j < kRows * kVectors / kHeld; ++j) {
    const Floats passing = kHoldRows ? vector(j) : hn::Set(kF, scalar(j));
#pragma GCC unroll 32
    for (int i = 0; i < kHeld; ++i)
      accumulate(kHoldRows ? sums[i][j] : sums[j][i], held[i], passing);
  }
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
