#pragma once

#include <string_view>

#include "atb/export.h"

namespace atb {

/// The version of the linked library, as "major.minor.patch".
ATB_API std::string_view version();

}  // namespace atb
