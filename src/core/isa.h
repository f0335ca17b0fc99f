#pragma once

#include <cstdint>
#include <string_view>

namespace atb::core {

/// The instruction sets that kernels are compiled for.
enum class Isa : std::uint8_t { kPortable, kNeon, kAvx2, kAvx512 };

std::string_view to_string(Isa isa);

/// The instruction set with this name; for "", the one in ATB_ISA or else the best.
/// Throws unless this CPU can run it.
Isa choose_isa(std::string_view name);

}  // namespace atb::core
