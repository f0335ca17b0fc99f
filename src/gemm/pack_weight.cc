#include "atb/pack_weight.h"

#include "core/fail.h"
#include "core/memory.h"
#include "core/shapes.h"
#include "core/types.h"
#include "gemm/pack.h"

namespace atb {

Tensor pack_weight(const Tensor& weight, Layout) {
  if (!core::is_float(weight.dtype()) || weight.rank() != 2) {
    core::refuse("pack_weight: the weight is ", weight.dtype(), " ", weight.shape(),
                 ", but must be f32, f16 or bf16 [N, K]");
  }
  if (weight.device().type != DeviceType::kCpu || (weight.data() == nullptr && weight.size() > 0)) {
    core::refuse("pack_weight: the weight ", weight.shape(), " has no data on the cpu");
  }
  const std::int64_t bytes = core::checked_bytes(weight.dtype(), weight.shape(), Layout::kPacked);
  return gemm::pack({&weight, 1}, core::allocate(static_cast<std::size_t>(bytes)));
}

}  // namespace atb
