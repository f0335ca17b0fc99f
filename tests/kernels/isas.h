#pragma once

#include <string>
#include <vector>

#include "atb/context.h"
#include "core/isa.h"

namespace atb::test {

/// Every instruction set that this CPU can run.
inline std::vector<core::Isa> host_isas() {
  std::vector<core::Isa> isas;
  for (const auto& name : supported_isas()) isas.push_back(core::choose_isa(name));
  return isas;
}

}  // namespace atb::test
