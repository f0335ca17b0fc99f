// Conversion between data types, by the rules of CastParam.
#pragma once

#include <cstdint>

#include "atb/data_type.h"
#include "core/isa.h"
#include "kernels/tile.h"

namespace atb::kernels {

/// Converts rows × cols elements. Within a row they are adjacent on both sides. `to` may be the
/// very memory of `from` if their elements have the same size.
using ConvertKernel = void (*)(ConstTile from, Tile to, std::int64_t rows, std::int64_t cols);

ConvertKernel convert_kernel(core::Isa isa, DataType from, DataType to);

bool conversion_is_vectorised(DataType from, DataType to);

}  // namespace atb::kernels
