// Exchange with other frameworks, without a copy. The struct is defined in <dlpack/dlpack.h>.
#pragma once

#include "atb/export.h"
#include "atb/tensor.h"

struct DLManagedTensor;

namespace atb {

/// Takes ownership: the deleter runs when the last copy of the result is gone. If this throws,
/// the caller still owns `managed`.
ATB_API Tensor from_dlpack(DLManagedTensor* managed);

/// The caller must run the result's deleter. DLPack cannot describe a packed tensor.
ATB_API DLManagedTensor* to_dlpack(const Tensor& tensor);

}  // namespace atb
