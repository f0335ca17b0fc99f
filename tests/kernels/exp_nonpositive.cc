#include "tests/kernels/exp_nonpositive.h"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "tests/kernels/exp_nonpositive.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

void exp_row(const ConstTile* args, Tile out, std::int64_t /*rows*/, std::int64_t cols) {
  for (std::int64_t col = 0; col < cols; col += kLanes) {
    const std::int64_t count = std::min(kLanes, cols - col);
    std::array<float, kLanes> lanes{};
    std::copy_n(reinterpret_cast<const float*>(args[0].data) + col, count, lanes.data());
    hn::StoreU(exp_nonpositive(hn::Neg(magnitude(hn::LoadU(kF, lanes.data())))), kF, lanes.data());
    std::copy_n(lanes.data(), count, reinterpret_cast<float*>(out.data) + col);
  }
}

constexpr ElementwiseKernel kExpRow = exp_row;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
atb::kernels::ElementwiseKernel atb::test::exp_of_minus_magnitude(core::Isa isa) {
  using namespace atb::kernels;
  return ATB_FOR_ISA(isa, kExpRow);
}
#endif
