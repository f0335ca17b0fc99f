// Reduce, Pooling and CumSum on a device. No output is empty.
#pragma once

#include <cstddef>
#include <string_view>

#include "atb/infer_op_params.h"
#include "ops/line_walk.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops::device {

/// Whether the Builder has a device, and the sum of a mean fits the 64 bits that it has.
bool can_reduce(const runtime::Builder& builder, ReduceOp op, const runtime::Value& x);

/// `name` is the op's.
void add_reduce(runtime::Builder& builder, ReduceOp op, std::string_view name,
                const runtime::Value& x, AxisSet axes, const runtime::Value& y);

/// `offsets` is contiguous or absent, and `name` is the mode's.
void add_pooling(runtime::Builder& builder, PoolingMode mode, std::string_view name,
                 const runtime::Value& x, const runtime::Value& offsets, const runtime::Value& y);

void add_cum_sum(runtime::Builder& builder, const CumSumParam& how, const runtime::Value& x,
                 std::size_t axis, const runtime::Value& y);

}  // namespace atb::ops::device
