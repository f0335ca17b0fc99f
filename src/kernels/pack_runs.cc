#include "kernels/pack_runs.h"

#include <array>
#include <cmath>

#include "core/shapes.h"
#include "kernels/convert.h"
#include "kernels/copy.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/pack_runs.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

using core::kPanelWidth;
using core::kRunLength;
using core::PackedFormat;
using core::WeightKind;

constexpr std::int64_t kItemsBytes = 4 * kPanelWidth;

/// Walks along a panel's rows, with a part of each at hand as contiguous f32 or bytes.
class Chunks {
 public:
  /// A multiple of every group.
  static constexpr std::int64_t kLength = 256;

  explicit Chunks(const PanelSource& source) : source_(source) {}

  bool next() {
    first += count;
    count = std::min(kLength, source_.depth - first);
    if (count <= 0) return false;
    const std::int64_t element = core::element_bytes(source_.dtype);
    data_ = source_.data + first * source_.depth_stride * element;
    row_bytes_ = source_.row_stride * element;
    if (source_.depth_stride != 1) {
      copy_kernel(kIsa,
                  size_of(source_.dtype))({data_, source_.row_stride, source_.depth_stride,
                                           gathered_.data(), kLength, 1, source_.rows, count});
      data_ = gathered_.data();
      row_bytes_ = kLength * element;
    }
    if (element == 2) {
      convert_kernel(kIsa, source_.dtype, DataType::kF32)(
          {data_, row_bytes_}, {widened_.data(), 4 * kLength}, source_.rows, count);
      data_ = widened_.data();
      row_bytes_ = 4 * kLength;
    }
    return true;
  }

  template <class T = float>
  const T* row(std::int64_t index) const {
    return reinterpret_cast<const T*>(data_ + index * row_bytes_);
  }

  void restart() { first = count = 0; }

  std::int64_t first = 0;
  std::int64_t count = 0;

 private:
  const PanelSource& source_;
  const std::byte* data_ = nullptr;
  std::int64_t row_bytes_ = 0;
  alignas(64) std::array<std::byte, 4 * kPanelWidth * kLength> gathered_;
  alignas(64) std::array<std::byte, 4 * kPanelWidth * kLength> widened_;
};

float largest_magnitude(const float* x, std::int64_t count) {
  Words8 most{};
  for (std::int64_t i = 0; i < count; i += 8) {
    most = larger(most, as<Words8>(magnitudes(load_bytes<Floats8>(x + i, 4 * (count - i)))));
  }
  return largest(most)[0];
}

std::int64_t find_unfit_row(const PanelSource& source) {
  for (Chunks chunks(source); chunks.next();) {
    for (std::int64_t row = 0; row < source.rows; ++row) {
      const float most = largest_magnitude(chunks.row(row), chunks.count);
      if (std::isnan(most) || most > 0x1p127F) return row;
    }
  }
  return -1;
}

/// Stores a run of signed integers. `items` is the row's first item of that run.
HWY_INLINE void store_run(const Run<Words8>& x, bool nibbles, std::byte* items) {
  const Words8 bytes = interleave(x);
  for (int j = 0; j < (nibbles ? 4 : 8); ++j) {
    const std::uint32_t item =
        nibbles
            ? ((bytes[2 * j] & 0x0F0F0F0FU) | (bytes[2 * j + 1] & 0x0F0F0F0FU) << 4U) ^ 0x88888888U
            : bytes[j] ^ 0x80808080U;
    store(item, items + j * kItemsBytes);
  }
}

/// Sixteen candidates for a scale, and the squared error that each leaves.
class Search {
 public:
  explicit Search(float low, float high) : low_(Floats8{} + low), high_(Floats8{} + high) {}

  /// 0, 1, ... 15, as two halves.
  static Floats8 steps(int half) { return Floats8{0, 1, 2, 3, 4, 5, 6, 7} + 8.0F * half; }

  Floats8 scales[2] = {};

  HWY_INLINE void add(const float* x, std::int64_t count) {
    const Floats8 factors[2] = {1 / scales[0], 1 / scales[1]};
    Floats8 sums[2] = {errors_[0], errors_[1]};
    for (std::int64_t i = 0; i < count; ++i) {
#pragma GCC unroll 2
      for (int half = 0; half < 2; ++half) {
        const Floats8 y = x[i] * factors[half];
        const Floats8 error = y - ((clamp(y) + kRounder) - kRounder);
        sums[half] += error * error;
      }
    }
    std::copy_n(sums, 2, errors_);
  }

  HWY_INLINE float best() const {
    float scale = 0;
    float least = INFINITY;
    for (int half = 0; half < 2; ++half) {
      // Relative to the first, since a scale's square may be out of range.
      const Floats8 ratios = scales[half] / scales[0][0];
      const Floats8 errors = errors_[half] * ratios * ratios;
      for (int i = 0; i < 8; ++i) {
        scale = errors[i] < least ? scales[half][i] : scale;
        least = std::min(errors[i], least);
      }
    }
    return scale;
  }

  /// Stores x / scale, from the row's first item of a run on.
  HWY_INLINE void write(const float* x, std::int64_t count, float scale, const PackedFormat& format,
                        std::byte* items) const {
    const float factor = 1 / scale;
    for (std::int64_t k = 0; k < count; k += kRunLength, items += format.run_bytes) {
      const Run<Floats8> y = load_run(x + k, count - k);
      store_run({rounded(clamp(y.a * factor)), rounded(clamp(y.b * factor)),
                 rounded(clamp(y.c * factor)), rounded(clamp(y.d * factor))},
                format.kind == WeightKind::kInt4Groups, items);
    }
  }

 private:
  HWY_INLINE Floats8 clamp(Floats8 x) const { return smaller(larger(x, low_), high_); }

  Floats8 low_;
  Floats8 high_;
  Floats8 errors_[2] = {};
};

void pack_bytes(const PanelSource& source, const PackedFormat& format, std::byte* panel) {
  const std::byte flip{source.dtype == DataType::kU8 ? std::uint8_t{128} : std::uint8_t{0}};
  for (Chunks chunks(source); chunks.next();) {
    for (std::int64_t row = 0; row < source.rows; ++row) {
      Words8 sums{};
      for (std::int64_t k = 0; k < chunks.count; k += kRunLength) {
        const Run<Words8> x = load_run(chunks.row<std::byte>(row) + k, chunks.count - k, flip);
        sums += (x.a + x.b) + (x.c + x.d);
        store_run(x, false, panel + format.offset_of(row, chunks.first + k));
      }
      store(load<std::uint32_t>(panel + 4 * row) + sums_of_two(sums, sums)[0], panel + 4 * row);
    }
  }
}

// The scale takes the sign that sends the largest element to the negative end, which is one longer.
void pack_group(const float* x, std::int64_t count, const PackedFormat& format, std::byte* scale,
                std::byte* items) {
  const float most = largest_magnitude(x, count);
  if (most < kTiny) return;
  const float peak = std::find(x, x + count, most) != x + count ? most : -most;
  const bool nibbles = format.kind == WeightKind::kInt4Groups;
  Search search(nibbles ? -8 : -128, nibbles ? 7 : 127);
  for (int half = 0; half < 2; ++half) {
    const Floats8 steps = Search::steps(half);
    const Floats8 scales = peak / (nibbles ? (7 - steps) * 0.2F - 8 : steps * 0.7F - 128);
    search.scales[half] = as<Floats8>((as<Words8>(scales) + 0x8000U) & 0xFFFF0000U);
  }
  search.add(x, count);
  const float best = search.best();
  store(static_cast<std::uint16_t>(as<std::uint32_t>(best) >> 16U), scale);
  search.write(x, count, best, format, items);
}

void pack_groups(const PanelSource& source, const PackedFormat& format, std::byte* panel) {
  for (Chunks chunks(source); chunks.next();) {
    for (std::int64_t row = 0; row < source.rows; ++row) {
      for (std::int64_t i = 0; i < chunks.count; i += format.group) {
        const std::int64_t k = chunks.first + i;
        pack_group(chunks.row(row) + i, std::min(format.group, chunks.count - i), format,
                   panel + format.header_offset_of(row, k), panel + format.offset_of(row, k));
      }
    }
  }
}

// No scale may be so small that a span passes kMaxWeightNorm.
void pack_bounded_row(const PanelSource& source, const PackedFormat& format, std::int64_t row,
                      std::byte* panel) {
  Chunks chunks(source);
  float most = 0;
  while (chunks.next()) most = std::max(most, largest_magnitude(chunks.row(0), chunks.count));
  if (most < kTiny) return;
  float norm = 0;
  for (chunks.restart(); chunks.next();) {
    for (std::int64_t k = 0; k < chunks.count; k += core::kSpanLength) {
      norm = std::max(norm,
                      larger_norm(load_span(chunks.row(0) + k, chunks.count - k), 127 / most)[0]);
    }
  }
  const float unclipped = most / 127;
  const float least = unclipped * (norm / (core::kMaxWeightNorm - core::kRoundingNorm));
  Search search(-127, 127);
  for (int half = 0; half < 2; ++half) {
    const Floats8 around = 1 + (Search::steps(half) - 8) * 0.004F;
    search.scales[half] = larger(std::max(unclipped, least) * around, Floats8{} + least);
  }
  for (chunks.restart(); chunks.next();) search.add(chunks.row(0), chunks.count);
  const float scale = search.best();
  store(scale, panel + 4 * row);
  for (chunks.restart(); chunks.next();) {
    search.write(chunks.row(0), chunks.count, scale, format,
                 panel + format.offset_of(row, chunks.first));
  }
}

void pack(const PanelSource& source, const PackedFormat& format, std::byte* panel) {
  if (format.kind == WeightKind::kBytes) return pack_bytes(source, format, panel);
  if (format.group > 0) return pack_groups(source, format, panel);
  for (std::int64_t row = 0; row < source.rows; ++row) {
    PanelSource one = source;
    one.data += row * source.row_stride * core::element_bytes(source.dtype);
    one.rows = 1;
    pack_bounded_row(one, format, row, panel);
  }
}

void read_row(const std::byte* matrix, const PackedFormat& format, std::int64_t row,
              std::int64_t depth, std::byte flip, std::byte* to) {
  const bool nibbles = format.kind == WeightKind::kInt4Groups;
  const std::byte* items = matrix + format.offset_of(row, 0);
  for (std::int64_t k = 0; k < depth; k += kRunLength, items += format.run_bytes) {
    Words8 bytes{};
#pragma GCC unroll 8
    for (int j = 0; j < 8; ++j) {
      bytes[j] = load<std::uint32_t>(items + (nibbles ? j / 2 : j) * kItemsBytes);
    }
    if (nibbles) bytes = bytes >> Words8{0, 4, 0, 4, 0, 4, 0, 4} & 0x0F0F0F0FU;
    if (format.kind == WeightKind::kBytes) {
      for (std::int64_t i = 0; i < std::min(kRunLength, depth - k); ++i) {
        to[k + i] = static_cast<std::byte>(bytes[i % 8] >> (i / 8 * 8)) ^ flip;
      }
      continue;
    }
    const float scale =
        format.group == 0
            ? load<float>(matrix + format.header_offset_of(row, 0))
            : as<float>(std::uint32_t{load<std::uint16_t>(matrix + format.header_offset_of(row, k))}
                        << 16U);
    for (std::int64_t i = k; i < std::min(k + kRunLength, depth); i += 8, bytes >>= 8U) {
      const Ints8 integers = as<Ints8>(bytes & 0xFFU) - (nibbles ? 8 : 128);
      store_bytes(__builtin_convertvector(integers, Floats8) * scale, to + 4 * i, 4 * (depth - i));
    }
  }
}

constexpr RunPacker kRunPacker{&find_unfit_row, &pack, &read_row};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::RunPacker& atb::kernels::run_packer(core::Isa isa) {
  return ATB_FOR_ISA(isa, kRunPacker);
}
#endif
