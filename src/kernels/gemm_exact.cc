#include "kernels/gemm_exact.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_exact.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

void finish_exact(const ExactRow& given) {
  const ExactRow row = given;  // Which the stores cannot alias.
  const Floats8 low = Floats8{} + static_cast<float>(row.min - row.zero);
  const Floats8 high = Floats8{} + static_cast<float>(row.max - row.zero);
  for (std::int64_t col = 0; col < row.cols; col += 8) {
    const std::int64_t left = row.cols - col;
    Words8 x = load<Words8>(row.sums + col) - load<Words8>(row.b_zeros + col) * row.a_sum -
               load<Words8>(row.b_terms + col) * row.a_zero + load<Words8>(row.bias + col);
    if (row.scales == nullptr) {
      if (row.accumulate) x += load_bytes<Words8>(row.to + 4 * col, 4 * left);
      store_bytes(x, row.to + 4 * col, 4 * left);
      continue;
    }
    Floats8 y = __builtin_convertvector(as<Ints8>(x), Floats8) * load<Floats8>(row.scales + col);
    y = y == y ? y : Floats8{};  // NOLINT(misc-redundant-expression): NaN counts as 0.
    const auto bytes = as<Vector<std::uint8_t, 32>>(rounded(smaller(larger(y, low), high)) +
                                                    static_cast<std::uint32_t>(row.zero));
    store_bytes(__builtin_shufflevector(bytes, bytes, 0, 4, 8, 12, 16, 20, 24, 28), row.to + col,
                left);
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
