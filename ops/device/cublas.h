// Products of floats by cuBLASLt, in place of the generated GEMM.
#pragma once

#include "ops/gemm_step.h"

namespace atb::ops {

/// As add_device_product. Returns false, having added no step, unless the device is CUDA's and
/// cuBLASLt can do it.
bool add_cublas_product(runtime::Builder& builder, const Product& product,
                        const runtime::Epilogue& epilogue, const runtime::Value& output);

}  // namespace atb::ops
