#include "tests/support/packed.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>

#include "atb/pack_weight.h"

namespace atb::test {
namespace {

using enum Layout;

constexpr std::int64_t kRun = 32;
constexpr std::int64_t kSpan = 64;

std::int64_t how_many(std::int64_t size, std::int64_t part) { return (size + part - 1) / part; }

template <class T>
T read(const std::uint8_t* items, std::int64_t index) {
  T value;
  std::memcpy(&value, items + index * std::int64_t{sizeof(T)}, sizeof(T));
  return value;
}

struct Stack {
  explicit Stack(const Tensor& weight)
      : count(weight.rank() == 3 ? weight.shape()[0] : 1),
        rows(weight.shape()[weight.rank() - 2]),
        depth(weight.shape().back()),
        panels(how_many(rows, 16)) {}

  std::int64_t count;
  std::int64_t rows;
  std::int64_t depth;
  std::int64_t panels;
};

std::int64_t integer_at(const Tensor& packed, const std::uint8_t* body, std::int64_t row,
                        std::int64_t k) {
  const std::int64_t i = k % kRun / 8;
  const std::int64_t j = k % 8;
  if (is_int4(packed.layout())) {
    return (body[k / kRun * 256 + j / 2 * 64 + row * 4 + i] >> (j % 2 * 4) & 15) - 8;
  }
  return body[k / kRun * 512 + j * 64 + row * 4 + i] - 128;
}

double header_at(Layout layout, const std::uint8_t* header, std::int64_t row, std::int64_t k) {
  if (layout == kPacked) return read<std::int32_t>(header, row);
  if (layout == kInt8) return read<float>(header, row);
  const std::uint32_t bits = read<std::uint16_t>(header, k / group_of(layout) * 16 + row);
  return std::bit_cast<float>(bits << 16U);
}

Tensor unpacked_floats(const Tensor& packed) {
  const Stack s(packed);
  const Dims shape{s.count, s.panels, 16, s.depth};
  const Tensor padded = clone(view(Tensor(packed.dtype(), shape, packed.data()), shape,
                                   {s.panels * 16 * s.depth, 16 * s.depth, 1, 16}));
  const Dims strides{s.panels * 16 * s.depth, s.depth, 1};
  return view(padded, packed.shape(), part_of(strides, 3 - packed.rank(), 3));
}

/// The step of a span of Layout::kInt8, which keeps elements 8 apart within 127 together, and the
/// halves within a norm.
double bounded_step(std::span<const double> span) {
  double pairs = 0;
  for (std::size_t k = 0; k < span.size(); ++k) {
    const std::size_t other = k ^ 8U;
    pairs = std::max(pairs, std::abs(span[k]) + (other < span.size() ? std::abs(span[other]) : 0));
  }
  return std::max(pairs / 127, largest_half_norm(span) / 156);
}

std::int64_t sharing_a_scale(Layout layout) { return layout == kInt8 ? kSpan : kRun; }

}  // namespace

double largest_half_norm(std::span<const double> row) {
  Doubles squares(2 * how_many(std::ssize(row), kSpan));
  for (std::int64_t k = 0; k < std::ssize(row); ++k) {
    squares[k / kSpan * 2 + k % kRun / 16] += row[k] * row[k];
  }
  return std::sqrt(std::ranges::max(squares));
}

std::int64_t group_of(Layout layout) {
  if (layout == kInt8Group32 || layout == kInt4Group32) return 32;
  if (layout == kInt8Group64 || layout == kInt4Group64) return 64;
  return layout == kInt8Group128 || layout == kInt4Group128 ? 128 : 0;
}

bool is_int4(Layout layout) {
  return layout == kInt4Group32 || layout == kInt4Group64 || layout == kInt4Group128;
}

Decoded decode(const Tensor& packed) {
  if (packed.size() == 0) return {};
  const Stack s(packed);
  const std::int64_t group = group_of(packed.layout());
  const std::int64_t used = group > 0 ? 32 * how_many(s.depth, group) : 64;
  const std::int64_t header_bytes = 64 * how_many(used, 64);
  const std::int64_t runs = how_many(s.depth, kRun);
  const std::int64_t panel_bytes = header_bytes + runs * (is_int4(packed.layout()) ? 256 : 512);

  Decoded result{.bytes = s.count * s.panels * panel_bytes};
  for (std::int64_t row = 0; row < s.count * s.panels * 16; ++row) {
    const auto* panel = static_cast<const std::uint8_t*>(packed.data()) + row / 16 * panel_bytes;
    const bool is_padding = row % (s.panels * 16) >= s.rows;
    result.padding_is_zero &=
        std::count(panel + used, panel + header_bytes, 0) == header_bytes - used;
    for (std::int64_t k = 0; k < runs * kRun; ++k) {
      const std::int64_t integer = integer_at(packed, panel + header_bytes, row % 16, k);
      const double scale = header_at(packed.layout(), panel, row % 16, k);
      if (is_padding || k >= s.depth) {
        result.padding_is_zero &= integer == 0 && (!is_padding || scale == 0);
        continue;
      }
      result.integers.push_back(integer + (packed.dtype() == DataType::kU8 ? 128 : 0));
      result.scales.push_back(scale);
    }
  }
  return result;
}

Tensor unpacked(const Tensor& weight) {
  if (weight.layout() == kStrided) return weight;
  if (weight.size() == 0) return Tensor::empty(weight.dtype(), weight.shape());
  if (weight.layout() == kPacked && is_real(weight.dtype())) return unpacked_floats(weight);
  Decoded decoded = decode(weight);
  if (weight.layout() == kPacked) {
    return from_integers(weight.dtype(), weight.shape(), decoded.integers);
  }
  for (std::size_t i = 0; i < decoded.scales.size(); ++i) {
    decoded.scales[i] *= static_cast<double>(decoded.integers[i]);
  }
  return from_doubles(DataType::kF32, weight.shape(), decoded.scales);
}

Tensor bytes_of(const Tensor& packed) {
  const std::size_t bytes = packed_bytes(packed.dtype(), packed.shape(), packed.layout());
  return {
      DataType::kU8, {static_cast<std::int64_t>(bytes)}, packed.data(), {.owner = packed.owner()}};
}

Tensor guarded_copy(const Tensor& packed, Guard guard) {
  const Tensor copy = restrided(bytes_of(packed), Striding::kContiguous, guard);
  return {packed.dtype(),
          packed.shape(),
          copy.data(),
          {.owner = copy.owner(), .layout = packed.layout()}};
}

Doubles rounding_errors(const Doubles& rows, std::int64_t depth, Layout layout) {
  // Room for computing the step and the quotient in f32.
  constexpr double kHalf = 0.5001;
  Doubles errors(rows.size());
  if (layout == kStrided || layout == kPacked) return errors;
  const std::int64_t length = sharing_a_scale(layout);
  for (std::int64_t start = 0; start < std::ssize(rows); start += depth) {
    for (std::int64_t k = 0; k < depth; k += length) {
      const double* part = &rows[start + k];
      const std::int64_t count = std::min(length, depth - k);
      const auto [low, high] = std::minmax_element(part, part + count);
      const double step =
          layout == kInt8 ? bounded_step({part, part + count}) : std::max(-*low, *high) / 127;
      std::fill_n(&errors[start + k], count, kHalf * step);
    }
  }
  return errors;
}

// Whatever shares a scale has one ±127. In Layout::kInt8 that is alone among its 16, and the rest
// are small enough for the bounds on pairs and norms.
Tensor lossless_rows(const Dims& shape, Layout layout, std::uint64_t seed) {
  const double most = layout == kInt8 ? 22 : 127;
  Doubles values = to_doubles(random_tensor(DataType::kI8, shape, seed, -most, most));
  std::mt19937_64 engine(seed);
  const auto below = [&](std::int64_t count) {
    return static_cast<std::int64_t>(engine() % count);
  };
  const std::int64_t depth = shape.back();
  const std::int64_t length = sharing_a_scale(layout);
  for (std::int64_t start = 0; start < std::ssize(values); start += depth) {
    for (std::int64_t k = 0; k < depth; k += length) {
      double* part = &values[start + k];
      const std::int64_t count = std::min(length, depth - k);
      const std::int64_t peak = below(count);
      if (layout == kInt8)
        std::fill(part + peak / 16 * 16, part + std::min(peak / 16 * 16 + 16, count), 0);
      part[peak] = below(2) == 0 ? 127 : -127;
      const double scale = std::ldexp(1.0, static_cast<int>(-5 - below(3)));
      for (std::int64_t i = 0; i < count; ++i) part[i] *= scale;
    }
  }
  return from_doubles(DataType::kF32, shape, values);
}

Estimate dot(const double* a, const double* a_errors, const double* b, std::int64_t depth) {
  Estimate result;
  double magnitude = 0;
  for (std::int64_t k = 0; k < depth; ++k) {
    result.value += a[k] * b[k];
    result.error += a_errors[k] * std::abs(b[k]);
    magnitude += std::abs(a[k] * b[k]);
  }
  // The few more terms stand for the roundings of scales.
  result.error += sum_error(depth + 4, magnitude);
  return result;
}

}  // namespace atb::test
