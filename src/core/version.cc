#include "atb/version.h"

namespace atb {

std::string_view version() { return ATB_VERSION; }

}  // namespace atb
