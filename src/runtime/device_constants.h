// A constant moves to a device once. Operators that share its memory share the copy, which lasts
// until the last of them goes.
#pragma once

#include <cstddef>
#include <functional>
#include <string_view>

#include "runtime/builder_state.h"

namespace atb::runtime {

/// The address on a back end of the first byte of the constant that `value` lies in. With a `form`,
/// it is that of what `make` returns for this very view.
std::byte* device_constant(Builder::State& state, const Value& value, std::size_t back_end,
                           std::string_view form = {}, const std::function<Tensor()>& make = {});

}  // namespace atb::runtime
