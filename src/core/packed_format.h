// The bytes of a packed weight. Users store them, so they are the same on every CPU.
//
// A matrix [N, K] is ⌈N / 16⌉ panels, each of 16 rows, and the matrices of a stack follow one
// another. A panel is a header and then a body. Both are lists of 16 items, one item for each row.
//
//   weight          header                          body
//   f32, f16, bf16  none                            [K][16] elements
//   u8, i8          [16] i32: Σ (byte − 128)        runs of bytes: u8 as it is, i8 + 128
//   int8            [16] f32: the scale             runs of bytes: integer + 128
//   int8 groups     [⌈K / group⌉][16] bf16 scales   runs of bytes: integer + 128
//   int4 groups     [⌈K / group⌉][16] bf16 scales   runs of nibbles: integer + 8
//
// A header is padded with zeros to a multiple of 64 bytes. A run is 32 elements of each row. As
// bytes it is [8][16][4], where [j][row][i] is element 8·i + j: that way four vectors of eight
// consecutive elements interleave without a shuffle. As nibbles it is [4][16][4], with items 2·j
// and 2·j + 1 in the low and high halves of item j. Padding rows and elements hold the value 0.
#pragma once

#include <cstddef>
#include <cstdint>

#include "atb/tensor.h"
#include "core/shapes.h"

namespace atb::core {

inline constexpr std::int64_t kRunLength = 32;

/// In Layout::kInt8 a row is cut into spans of two runs. The first halves of a span's runs have at
/// most kMaxWeightNorm as their Euclidean norm, and so have the second halves. The rows that
/// multiply it are held to kMaxRowNorm, so by Cauchy-Schwarz a sum of 32 products fits 16 bits.
inline constexpr std::int64_t kSpanLength = 2 * kRunLength;
inline constexpr int kMaxWeightNorm = 205;
inline constexpr int kMaxRowNorm = INT16_MAX / kMaxWeightNorm;
/// Rounding 32 numbers adds less than this to their norm.
inline constexpr float kRoundingNorm = 2.84F;

/// What the elements of a weight are, as kernels tell them apart.
enum class WeightKind : std::uint8_t {
  kF32,
  kF16,
  kBf16,
  kBytes,  ///< u8 or i8.
  kInt8,
  kInt8Groups,
  kInt4Groups,
};

constexpr bool is_quantized(Layout layout) { return layout > Layout::kPacked; }

struct PackedFormat {
  /// Of a weight with K = `depth`. For Layout::kStrided, of that weight once it is packed.
  /// Throws unless the layout can hold the type.
  PackedFormat(DataType type, Layout layout, std::int64_t depth);

  bool has_runs() const { return kind >= WeightKind::kBytes; }
  std::int64_t panel_bytes() const { return header_bytes + body_bytes; }
  /// Of N = `rows`.
  std::int64_t matrix_bytes(std::int64_t rows) const {
    return ceil_div(rows, kPanelWidth) * panel_bytes();
  }

  /// From the start of a matrix to the row's first item of the run that starts at element k.
  std::int64_t offset_of(std::int64_t row, std::int64_t k) const {
    return row / kPanelWidth * panel_bytes() + header_bytes + k / kRunLength * run_bytes +
           row % kPanelWidth * body_item_bytes;
  }
  /// The same for the item of the header that goes with element k.
  std::int64_t header_offset_of(std::int64_t row, std::int64_t k) const {
    return row / kPanelWidth * panel_bytes() +
           ((group > 0 ? k / group * kPanelWidth : 0) + row % kPanelWidth) * header_item_bytes;
  }

  /// Makes every row of a panel zeros.
  void clear_panel(std::byte* panel) const;

  WeightKind kind = WeightKind::kF32;
  std::int64_t group = 0;  ///< How many elements share a scale, or 0.
  std::int64_t header_item_bytes = 0;
  std::int64_t header_bytes = 0;
  std::int64_t body_item_bytes = 0;
  std::int64_t body_bytes = 0;
  std::int64_t run_bytes = 0;  ///< Of kRunLength elements of each row of a panel.
};

/// checked_bytes for a packed layout, given a shape that would pass as a contiguous one.
std::int64_t checked_packed_bytes(DataType type, const Dims& shape, Layout layout);

}  // namespace atb::core
