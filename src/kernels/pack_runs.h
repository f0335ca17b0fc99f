// Packing integer weights, and quantising float ones, a panel at a time. See core/packed_format.h.
// The bytes that come out are the same on every instruction set.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/isa.h"
#include "core/packed_format.h"

namespace atb::kernels {

/// Up to kPanelWidth rows of a dense weight. Strides count elements.
struct PanelSource {
  const std::byte* data;
  DataType dtype;
  std::int64_t row_stride;
  std::int64_t depth_stride;
  std::int64_t rows;
  std::int64_t depth;
};

struct RunPacker {
  /// A row of floats with a NaN or a magnitude above 2^127, or −1. Rounding to a multiple of a
  /// scale could take such a value to infinity.
  std::int64_t (*find_unfit_row)(const PanelSource& source);
  /// Fills a cleared panel whose format has runs. No row of floats may be unfit.
  void (*pack)(const PanelSource& source, const core::PackedFormat& format, std::byte* panel);
  /// The first `depth` values of one row: f32 if it is quantised, or else bytes that are
  /// xor-ed with `flip`.
  void (*read_row)(const std::byte* matrix, const core::PackedFormat& format, std::int64_t row,
                   std::int64_t depth, std::byte flip, std::byte* to);
};

const RunPacker& run_packer(core::Isa isa);

}  // namespace atb::kernels
