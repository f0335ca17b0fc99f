#include "kernels/gemm_exact.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_exact.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

constexpr int kWidth = kLanesOf<Widest>;

template <class Words>
HWY_INLINE auto low_bytes(Words x) {
  if constexpr (kWidth == 16) {
    return __builtin_convertvector(x, Vector<std::uint8_t, kWidth>);
  } else {  // Which GCC would convert lane by lane.
    const auto bytes = as<Vector<std::uint8_t, 4 * kWidth>>(x);
    return pick<[](int i) { return 4 * i; }, kWidth>(bytes, bytes);
  }
}

void finish_exact(const ExactRow& given) {
  using Words = WordsLike<Widest>;
  const ExactRow row = given;  // Which the stores cannot alias.
  const Widest low = Widest{} + static_cast<float>(row.min - row.zero);
  const Widest high = Widest{} + static_cast<float>(row.max - row.zero);
  for (std::int64_t col = 0; col < row.cols; col += kWidth) {
    const std::int64_t left = row.cols - col;
    Words x = load<Words>(row.sums + col) - load<Words>(row.b_zeros + col) * row.a_sum -
              load<Words>(row.b_terms + col) * row.a_zero + load<Words>(row.bias + col);
    if (row.scales == nullptr) {
      if (row.accumulate) x += load_bytes<Words>(row.to + 4 * col, 4 * left);
      store_bytes(x, row.to + 4 * col, 4 * left);
      continue;
    }
    Widest y = __builtin_convertvector(as<Vector<std::int32_t, kWidth>>(x), Widest) *
               load<Widest>(row.scales + col);
    y = y == y ? y : Widest{};  // NOLINT(misc-redundant-expression): NaN counts as 0.
    x = rounded(smaller(larger(y, low), high)) + static_cast<std::uint32_t>(row.zero);
    store_bytes(low_bytes(x), row.to + col, left);
  }
}

constexpr ExactKernel kFinishExact = &finish_exact;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
atb::kernels::ExactKernel atb::kernels::exact_kernel(core::Isa isa) {
  return ATB_FOR_ISA(isa, kFinishExact);
}
#endif
