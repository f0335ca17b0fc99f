// Tensors of attention heads: [rows, heads, D], or [rows, heads·D] as Linear leaves them.
#pragma once

#include <cstdint>

#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops {

/// Throws unless it has two or three axes.
void expect_heads(const runtime::Value& value);

/// D, for at least one head. Throws unless the shape has that many.
std::int64_t head_size_of(const runtime::Value& value, std::int64_t heads);

/// The same elements, adjacent within each head.
runtime::Value adjacent_heads(runtime::Builder& builder, const runtime::Value& value);
/// Likewise, and as f32.
runtime::Value readable_heads(runtime::Builder& builder, const runtime::Value& value);

/// In elements.
struct HeadStrides {
  std::int64_t row;
  std::int64_t head;
};

/// Of what one of those two returned.
inline HeadStrides head_strides(const runtime::Value& value, std::int64_t head_size) {
  return {value.strides[0], value.rank() == 3 ? value.strides[1] : head_size};
}

}  // namespace atb::ops
