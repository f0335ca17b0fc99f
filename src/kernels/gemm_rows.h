// Bringing the rows of A into the form that a GEMM kernel reads.
#pragma once

#include <cstddef>
#include <cstdint>

#include "atb/data_type.h"
#include "core/isa.h"
#include "core/packed_format.h"

namespace atb::kernels {

/// But for the first, a row is a record for each run, padded with zeros. A record of signed
/// integers has them in the order of a packed weight's, and ends in a RunTrailer.
enum class RowForm : std::uint8_t {
  kFloats,     ///< f32, as it lies.
  kBf16,       ///< 32 of bf16.
  kBytes,      ///< [8][4] of i8.
  kHalfBytes,  ///< The same, but `start` is two i16: one for each half of the runs.
  kWords,      ///< [2][8][2] of i16: the even bytes of the above, then the odd ones.
};

/// Only the first of the runs that a kernel sums together has one that counts: each run for grouped
/// weights, each span for WeightKind::kInt8, and the whole row for WeightKind::kBytes.
struct RunTrailer {
  /// What cancels the offset of the weights' bytes: −offset·Σa.
  std::uint32_t start;
  /// The bits of the f32 scale; or for a row of u8 or i8, its sum.
  std::uint32_t scale;
};

constexpr std::int64_t record_bytes(RowForm form) {
  if (form == RowForm::kFloats) return core::kRunLength * 4;
  if (form == RowForm::kBf16) return core::kRunLength * 2;
  return core::kRunLength * (form == RowForm::kWords ? 2 : 1) + std::int64_t{sizeof(RunTrailer)};
}

/// Makes the records of one contiguous row.
using RowKernel = void (*)(const std::byte* from, std::int64_t depth, std::byte* to);

/// A row of u8 is moved into the range of i8 by subtracting 128. A row of f32 is quantised with a
/// scale for each run, or span; a NaN or infinity makes that scale NaN.
RowKernel row_kernel(core::Isa isa, DataType type, core::WeightKind weights, RowForm form);

}  // namespace atb::kernels
