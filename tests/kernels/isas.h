#pragma once

#include <string>
#include <vector>

#include "atb/context.h"
#include "core/isa.h"

namespace atb::test {

/// Every instruction set that this CPU can run, but those that differ from another only in GEMM.
inline std::vector<core::Isa> host_isas() {
  std::vector<core::Isa> isas;
  for (const core::Isa isa : core::host_isas()) {
    if (core::base_of(isa) == isa) isas.push_back(isa);
  }
  return isas;
}

}  // namespace atb::test
