#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace atb::core {

/// The instruction sets that kernels are compiled for.
enum class Isa : std::uint8_t {
  kPortable,
  kNeon,
  kAvx2,
  kAvx512,
  // These add dot products to one of the above, which only GEMM uses.
  kNeonDot,
  kNeonBf16,  ///< And kNeonDot.
  kAvxVnni,
  kAvx512Vnni,
  kAvx512Bf16,  ///< And kAvx512Vnni.
};

std::string_view to_string(Isa isa);

/// The instruction set that this one adds to, or itself if it is one of the first four.
Isa parent_of(Isa isa);
/// The one of the first four that this one comes from.
inline Isa base_of(Isa isa) { return parent_of(parent_of(isa)); }

/// Those that this CPU can run, best first.
std::span<const Isa> host_isas();

/// The instruction set with this name; for "", the one in ATB_ISA or else the best.
/// Throws unless this CPU can run it.
Isa choose_isa(std::string_view name);

}  // namespace atb::core
