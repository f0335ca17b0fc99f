// The rows of the table of GEMM kernels that use dot products.
#include "kernels/gemm.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_dot.cc"
#include <hwy/foreach_target.h>

#include "kernels/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE::dot {
namespace {

using core::Isa;

#if HWY_TARGET == HWY_AVX3
constexpr auto kKernels =
    join(join(integer_kernels<Exact, Shorts>(Isa::kAvx512, 0.9F),
              integer_kernels<Extended, Scaled, Scaled>(Isa::kAvx512Vnni, 0.5F)),
         bf16_kernels<Bf16>(Isa::kAvx512Bf16));
#elif HWY_TARGET == HWY_AVX2
constexpr auto kKernels = join(integer_kernels<Exact, Shorts>(Isa::kAvx2, 0.55F),
                               integer_kernels<Extended>(Isa::kAvxVnni, 0.45F));
#elif HWY_ARCH_ARM_A64
constexpr auto kKernels = join(
    join(integer_kernels<Exact>(Isa::kNeon, 2), integer_kernels<Extended>(Isa::kNeonDot, 0.5F)),
    bf16_kernels<Bf16>(Isa::kNeonBf16));
#else
constexpr auto kKernels = integer_kernels<Exact>(Isa::kPortable, 5);
#endif

constexpr std::span<const MicroKernel> kDotKernels = kKernels;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE::dot
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
std::span<const atb::kernels::MicroKernel> atb::kernels::dot_gemm_kernels(core::Isa base) {
  return ATB_FOR_ISA(base, dot::kDotKernels);
}
#endif
