// The text of ExpectParam::shape: "[batch, 3, ?]".
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "atb/operation_info.h"

namespace atb::ops {

/// Nothing for an empty text, which stands for any shape. Throws if it is malformed.
std::optional<std::vector<AxisSize>> parse_shape_pattern(std::string_view text);

/// A name that would not read back as itself becomes "?".
std::string print_shape_pattern(std::span<const AxisSize> axes);

}  // namespace atb::ops
