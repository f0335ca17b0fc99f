// The innermost loop of GEMM and of attention: a tile of sums held in registers.
#if defined(ATB_KERNELS_GEMM_TILE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_GEMM_TILE_INL_H_
#undef ATB_KERNELS_GEMM_TILE_INL_H_
#else
#define ATB_KERNELS_GEMM_TILE_INL_H_
#endif

#include <cstdint>

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

/// How many vectors of sums fit in registers beside the operands.
inline constexpr int kSumVectors = kLanes == 1 ? 32 : kLanes == 16 || HWY_ARCH_ARM_A64 ? 24 : 12;

/// Up to six rows of floats, a constant distance apart, in three registers. Left to itself, GCC
/// keeps an offset for every row and unrolled step, and reloads them from the stack in the inner
/// loop.
class RowCursor {
 public:
  RowCursor(const float* first, std::int64_t stride)
      : low_(reinterpret_cast<std::uintptr_t>(first)),
        stride_(static_cast<std::uintptr_t>(stride) * sizeof(float)),
        high_(low_ + 3 * stride_) {}

  HWY_INLINE const float* at(int row, std::int64_t col) const {
    const std::uintptr_t start =
        (row < 3 ? low_ : high_) + static_cast<unsigned>(row % 3) * stride_;
    return reinterpret_cast<const float*>(start) + col;  // NOLINT(performance-no-int-to-ptr)
  }

  HWY_INLINE void advance(std::int64_t cols) {
    low_ += static_cast<std::uintptr_t>(cols) * sizeof(float);
    high_ += static_cast<std::uintptr_t>(cols) * sizeof(float);
  }

  /// Hides how the three are related from the optimiser.
  HWY_INLINE void pin() { asm volatile("" : "+r"(low_), "+r"(high_), "+r"(stride_)); }

 private:
  std::uintptr_t low_;
  std::uintptr_t stride_;
  std::uintptr_t high_;
};

/// sums[r][v] += scalar(r) · vector(v)
template <int kRows, int kVectors, class Scalar, class Vector>
HWY_INLINE void add_outer_product(Floats (&sums)[kRows][kVectors], const Scalar& scalar,
                                  const Vector& vector) {
#pragma GCC unroll 32
  for (int r = 0; r < kRows; ++r) {
    const Floats factor = hn::Set(kF, scalar(r));
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      sums[r][v] = hn::MulAdd(factor, hn::LoadU(kF, vector(v)), sums[r][v]);
    }
  }
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
