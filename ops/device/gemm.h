// Products of floats on a device.
#pragma once

#include "ops/gemm_step.h"

namespace atb::ops {

/// As add_product, for an output that is not empty. Returns false, having added nothing, for a
/// product of u8 or i8 and for what the device cannot compute.
bool add_device_product(runtime::Builder& builder, const Product& product,
                        const runtime::Epilogue& epilogue, const runtime::Value& output);

}  // namespace atb::ops
