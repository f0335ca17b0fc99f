#pragma once

#include <cstddef>

#include "runtime/builder.h"

namespace atb::ops::device {

/// For a contiguous `y`, and a table of any type and layout. Neither is empty.
void add_gather(runtime::Builder& builder, const runtime::Value& table,
                const runtime::Value& indices, std::size_t axis, const runtime::Value& y);

}  // namespace atb::ops::device
