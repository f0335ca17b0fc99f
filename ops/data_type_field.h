// Lets a param be any data type.
#pragma once

#include <boost/describe/enum.hpp>

#include "atb/data_type.h"

namespace atb {
// Without kNone, so that it is not among the choices.
BOOST_DESCRIBE_ENUM(DataType, kBool, kU8, kI8, kU16, kI16, kU32, kI32, kI64, kF16, kBf16, kF32,
                    kF64)
}  // namespace atb
