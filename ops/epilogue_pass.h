#pragma once

#include "runtime/operator.h"

namespace atb::ops {

/// For an operator that takes an epilogue, where its kernel cannot: adds one more pass, which sets
/// `output` to epilogue(result + bias, as `type`). A bias is for an f32 result, and broadcasts to
/// it. The epilogue may have no expression.
void add_epilogue_pass(runtime::Builder& builder, const runtime::Value& result, DataType type,
                       const runtime::Epilogue& epilogue, const runtime::Value& output,
                       const runtime::Value& bias = {});

}  // namespace atb::ops
