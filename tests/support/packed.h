// Reading packed weights as core/packed_format.h describes them, without the library's code.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "atb/tensor.h"
#include "tests/support/layouts.h"
#include "tests/support/reference.h"
#include "tests/support/tensors.h"

namespace atb::test {

inline constexpr std::array kQuantizedLayouts = {
    Layout::kInt8,        Layout::kInt8Group32, Layout::kInt8Group64, Layout::kInt8Group128,
    Layout::kInt4Group32, Layout::kInt4Group64, Layout::kInt4Group128};

/// How many elements share a scale, or 0 if the layout has no groups.
std::int64_t group_of(Layout layout);
bool is_int4(Layout layout);

/// What Layout::kInt8 bounds: the norm of the first halves of a span's runs, or of the second.
double largest_half_norm(std::span<const double> row);

/// A packed weight of bytes or a quantised one, element by element in row-major order.
struct Decoded {
  Integers integers{};
  /// The item of the header that goes with each: a scale, or for u8 and i8 the row's sum.
  Doubles scales{};
  /// The size that the format implies.
  std::int64_t bytes = 0;
  bool padding_is_zero = true;
};
Decoded decode(const Tensor& packed);

/// The values of any weight as a strided tensor of its type and shape.
Tensor unpacked(const Tensor& weight);

/// All the memory of a packed weight, as a 1-D u8 tensor.
Tensor bytes_of(const Tensor& packed);
/// A copy of a packed weight against a guard page.
Tensor guarded_copy(const Tensor& packed, Guard guard = Guard::kAfter);

/// For each element of rows of `depth`, the most that it can change when it is quantised on the fly
/// for a weight in `layout`: half a step. All are 0 unless the layout is a quantised one.
Doubles rounding_errors(const Doubles& rows, std::int64_t depth, Layout layout);

/// f32 [..., K] of random integers times powers of two, which that quantising leaves as they are.
/// Every float type holds them.
Tensor lossless_rows(const Dims& shape, Layout layout, std::uint64_t seed);

/// Σ a·b over `depth` elements in f32, where each a may also be off by its item of `a_errors`.
Estimate dot(const double* a, const double* a_errors, const double* b, std::int64_t depth);

}  // namespace atb::test
