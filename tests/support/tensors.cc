#include "tests/support/tensors.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <random>

namespace atb::test {
namespace {

static_assert(std::endian::native == std::endian::little);

/// An IEEE 754 binary format.
struct Format {
  int exponent_bits;
  int fraction_bits;

  int bias() const { return (1 << (exponent_bits - 1)) - 1; }
  std::uint64_t all_ones() const { return (std::uint64_t{1} << exponent_bits) - 1; }
  std::uint64_t leading_one() const { return std::uint64_t{1} << fraction_bits; }
  std::uint64_t sign() const { return leading_one() << exponent_bits; }
  /// The exponent of a finite value, where subnormals share the lowest.
  int exponent(double value) const {
    return value == 0 ? 1 - bias() : std::max(std::ilogb(value), 1 - bias());
  }
};

Format format_of(DataType type) {
  if (type == DataType::kF16) return {5, 10};
  if (type == DataType::kBf16) return {8, 7};
  return type == DataType::kF32 ? Format{8, 23} : Format{11, 52};
}

std::uint64_t encode(DataType type, double value) {
  if (type == DataType::kF64) return std::bit_cast<std::uint64_t>(value);
  const Format format = format_of(type);
  const std::uint64_t sign = std::signbit(value) ? format.sign() : 0;
  const std::uint64_t infinity = format.all_ones() << format.fraction_bits;
  if (std::isnan(value)) return infinity | format.leading_one() / 2;
  if (std::isinf(value)) return sign | infinity;
  const int exponent = format.exponent(value);
  const auto significand = static_cast<std::uint64_t>(
      std::nearbyint(std::ldexp(std::abs(value), format.fraction_bits - exponent)));
  // The significand's leading one, and any carry from rounding it, add to the exponent field.
  const auto field = static_cast<std::uint64_t>(exponent + format.bias() - 1);
  return sign | std::min((field << format.fraction_bits) + significand, infinity);
}

double decode(DataType type, std::uint64_t bits) {
  if (type == DataType::kF64) return std::bit_cast<double>(bits);
  if (type == DataType::kF32) return std::bit_cast<float>(static_cast<std::uint32_t>(bits));
  const Format format = format_of(type);
  const std::uint64_t field = (bits >> format.fraction_bits) & format.all_ones();
  const std::uint64_t fraction = bits & (format.leading_one() - 1);
  double magnitude = std::numeric_limits<double>::infinity();
  if (field != format.all_ones()) {
    const int exponent = std::max(static_cast<int>(field), 1) - format.bias();
    magnitude = std::ldexp(static_cast<double>(fraction + (field != 0 ? format.leading_one() : 0)),
                           exponent - format.fraction_bits);
  } else if (fraction != 0) {
    return std::numeric_limits<double>::quiet_NaN();
  }
  return (bits & format.sign()) != 0 ? -magnitude : magnitude;
}

/// Each element's bytes, zero-extended.
Integers load(const Tensor& tensor) {
  Integers bits = element_offsets(tensor.shape(), tensor.strides());
  const std::size_t width = size_of(tensor.dtype());
  const auto* data = static_cast<const std::byte*>(tensor.data());
  for (std::int64_t& each : bits) {
    const std::byte* at = data + each * static_cast<std::int64_t>(width);
    each = 0;
    std::memcpy(&each, at, width);
  }
  return bits;
}

/// Stores the low bytes of `bits`, which repeat if there are too few.
void store(const Integers& bits, const Tensor& tensor) {
  const std::size_t width = size_of(tensor.dtype());
  auto* data = static_cast<std::byte*>(tensor.data());
  std::size_t next = 0;
  for (const std::int64_t offset : element_offsets(tensor.shape(), tensor.strides())) {
    std::memcpy(data + offset * static_cast<std::int64_t>(width), &bits.at(next), width);
    if (++next == bits.size()) next = 0;
  }
}

}  // namespace

bool is_real(DataType type) {
  return type == DataType::kF32 || type == DataType::kF16 || type == DataType::kBf16 ||
         type == DataType::kF64;
}

std::int64_t count_of(const Dims& shape) {
  std::int64_t count = 1;
  for (const std::int64_t size : shape) count *= size;
  return count;
}

double round_to(DataType type, double value) { return decode(type, encode(type, value)); }

double spacing(DataType type, double value) {
  if (!std::isfinite(value)) return 0;
  const Format format = format_of(type);
  return std::ldexp(1.0, format.exponent(value) - format.fraction_bits);
}

Tensor from_doubles(DataType type, const Dims& shape, const Doubles& values) {
  Integers bits;
  bits.reserve(values.size());
  for (const double value : values) {
    bits.push_back(is_real(type) ? static_cast<std::int64_t>(encode(type, value))
                                 : static_cast<std::int64_t>(value));
  }
  return from_integers(type, shape, bits);
}

Tensor from_integers(DataType type, const Dims& shape, const Integers& values) {
  Tensor tensor = Tensor::empty(type, shape);
  store(values, tensor);
  return tensor;
}

Tensor random_tensor(DataType type, const Dims& shape, std::uint64_t seed, double low,
                     double high) {
  if (type == DataType::kBool) {
    low = 0;
    high = 1;
  }
  // The standard fixes this engine's output, but not that of its distributions.
  std::mt19937_64 engine(seed);
  Doubles values(static_cast<std::size_t>(count_of(shape)));
  for (double& value : values) {
    const double unit = static_cast<double>(engine() >> 11) * 0x1p-53;
    value = is_real(type) ? low + unit * (high - low) : std::floor(low + unit * (high - low + 1));
  }
  return from_doubles(type, shape, values);
}

Tensor random_bits(DataType type, const Dims& shape, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  Integers bits(static_cast<std::size_t>(count_of(shape)));
  for (std::int64_t& each : bits) {
    each = static_cast<std::int64_t>(engine());
    if (type == DataType::kBool && each < 0) each = 0;
  }
  return from_integers(type, shape, bits);
}

Doubles to_doubles(const Tensor& tensor) {
  const DataType type = tensor.dtype();
  Doubles values;
  values.reserve(static_cast<std::size_t>(tensor.size()));
  for (const std::int64_t each : is_real(type) ? load(tensor) : to_integers(tensor)) {
    values.push_back(is_real(type) ? decode(type, static_cast<std::uint64_t>(each))
                                   : static_cast<double>(each));
  }
  return values;
}

Integers to_integers(const Tensor& tensor) {
  const DataType type = tensor.dtype();
  const bool is_signed = type == DataType::kI8 || type == DataType::kI16 || type == DataType::kI32;
  const std::size_t spare_bits = 64 - 8 * size_of(type);
  Integers values = load(tensor);
  for (std::int64_t& value : values) {
    if (is_signed) value = (value << spare_bits) >> spare_bits;
    if (type == DataType::kBool) value = value != 0 ? 1 : 0;
  }
  return values;
}

Integers element_offsets(const Dims& shape, const Dims& strides) {
  if (count_of(shape) == 0) return {};
  Integers offsets = {0};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    Integers longer;
    longer.reserve(offsets.size() * static_cast<std::size_t>(shape[axis]));
    for (const std::int64_t start : offsets) {
      for (std::int64_t i = 0; i < shape[axis]; ++i) longer.push_back(start + i * strides[axis]);
    }
    offsets = std::move(longer);
  }
  return offsets;
}

Tensor view(const Tensor& tensor, const Dims& shape, const Dims& strides, std::int64_t offset) {
  auto* data = static_cast<std::byte*>(tensor.data());
  if (count_of(shape) != 0) data += offset * static_cast<std::int64_t>(size_of(tensor.dtype()));
  return {tensor.dtype(), shape, data, {.strides = strides, .owner = tensor.owner()}};
}

Tensor broadcast_to(const Tensor& tensor, const Dims& shape) {
  Dims strides;
  while (strides.size() + tensor.rank() < shape.size()) strides.push_back(0);
  for (std::size_t axis = 0; axis < tensor.rank(); ++axis) {
    strides.push_back(tensor.shape()[axis] == 1 ? 0 : tensor.strides()[axis]);
  }
  return view(tensor, shape, strides);
}

Tensor rows_of(const Tensor& tensor, std::int64_t begin, std::int64_t end) {
  Dims shape = tensor.shape();
  shape[0] = end - begin;
  return view(tensor, shape, tensor.strides(), begin * tensor.strides()[0]);
}

void copy_elements(const Tensor& from, const Tensor& to) { store(load(from), to); }

Tensor clone(const Tensor& tensor) {
  return from_integers(tensor.dtype(), tensor.shape(), load(tensor));
}

}  // namespace atb::test
