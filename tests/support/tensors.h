// Making and reading tensors in tests. Nothing here uses the library's conversions or copies, so it
// can judge them.
#pragma once

#include <cstdint>
#include <vector>

#include "atb/tensor.h"

namespace atb::test {

using Doubles = std::vector<double>;
using Integers = std::vector<std::int64_t>;

/// f32, f16, bf16 or f64.
bool is_real(DataType type);
std::int64_t count_of(const Dims& shape);

/// The nearest value of a real type, ties to even.
double round_to(DataType type, double value);
/// The distance between a real type's values around `value`.
double spacing(DataType type, double value);

/// A contiguous tensor whose elements are `values`, repeated as often as `shape` needs. Reals are
/// rounded; for other types each value must be a whole number.
Tensor from_doubles(DataType type, const Dims& shape, const Doubles& values);
/// The same for an integer or bool type. Each element is the low bytes of its value.
Tensor from_integers(DataType type, const Dims& shape, const Integers& values);

/// Uniform in [low, high], and the same for a seed on every platform. Integers are whole numbers in
/// that range (wrapped if unsigned), and a bool is 0 or 1.
Tensor random_tensor(DataType type, const Dims& shape, std::uint64_t seed, double low = -2,
                     double high = 2);
/// Every bit pattern is as likely, so reals include NaN and subnormals, and a bool is 0 or any
/// byte.
Tensor random_bits(DataType type, const Dims& shape, std::uint64_t seed);

/// The elements of a strided tensor in row-major order. A bool is 0 or 1.
Doubles to_doubles(const Tensor& tensor);
/// The same, exactly, for an integer or bool type.
Integers to_integers(const Tensor& tensor);

/// The offset of each element in row-major order.
Integers element_offsets(const Dims& shape, const Dims& strides);

/// A view of the same memory, starting `offset` elements further on.
Tensor view(const Tensor& tensor, const Dims& shape, const Dims& strides, std::int64_t offset = 0);
/// The view that repeats `tensor` as `shape`.
Tensor broadcast_to(const Tensor& tensor, const Dims& shape);
/// The view of rows [begin, end).
Tensor rows_of(const Tensor& tensor, std::int64_t begin, std::int64_t end);

/// Between strided tensors of one type and shape.
void copy_elements(const Tensor& from, const Tensor& to);
/// A contiguous copy.
Tensor clone(const Tensor& tensor);

}  // namespace atb::test
