// Cuts attention into tiles for the groups of a device.
#pragma once

#include <cstdint>
#include <string_view>

#include "ops/device/attention_kernel.h"

namespace atb::ops::device {

/// A query sees at most `window` keys. For problem.keys, an estimate will do.
void add_attention_tiles(Builder& builder, std::string_view family, const AttentionProblem& problem,
                         const Keys& source, std::int64_t window);

}  // namespace atb::ops::device
