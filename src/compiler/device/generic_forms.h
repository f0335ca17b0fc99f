#pragma once

#include "runtime/device_steps.h"

namespace atb::compiler::device {

/// Expressions and copies, for any device.
const runtime::DeviceForms& generic_forms();

}  // namespace atb::compiler::device
