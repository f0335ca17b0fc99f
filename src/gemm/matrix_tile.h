// The CPU's matrix unit, for the kernel compiler and plugins: a GEMM micro-kernel on dense tiles.
#pragma once

#include "atb/plugin.h"
#include "core/isa.h"

namespace atb::gemm {

/// Each output continues one FMA chain in ascending k, as in a whole GEMM. Does nothing unless all
/// three sizes are positive. Allocates nothing, and packs b on the stack.
void multiply_tile(const AtbMatrixTile& tile, core::Isa isa);

}  // namespace atb::gemm
