// Steps that bring a tensor into the layout or type that a kernel needs. Each `reason` goes into
// explain(), and finishes the sentence "copied 'x': ...".
#pragma once

#include <string_view>

#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::runtime {

/// Copies between two strided values of one type and shape. An empty reason leaves no note, for an
/// operator whose job is the copy.
void add_copy(Builder& builder, const Value& from, const Value& to, std::string_view reason);

/// `value` if it is absent or contiguous, or else a contiguous copy.
Value contiguous(Builder& builder, const Value& value, std::string_view reason);

/// `value` if it is absent or of type `dtype`, or else a contiguous converted copy.
Value converted(Builder& builder, const Value& value, DataType dtype, std::string_view reason);

/// `value` read as `shape`, which has as many elements: a view if its strides allow, or else a
/// copy.
Value reshaped(Builder& builder, const Value& value, const Dims& shape, std::string_view reason);

/// `value`, or a copy if writing to `updated` could change it.
Value apart_from(Builder& builder, const Value& value, const Value& updated);

/// For a kernel that writes only f32: `output` itself if it is f32, or else a temporary.
Value f32_target(Builder& builder, const Value& output);
/// Rounds what f32_target returned into the contiguous `output`, if they differ.
void store_f32_target(Builder& builder, const Value& target, const Value& output);

}  // namespace atb::runtime
