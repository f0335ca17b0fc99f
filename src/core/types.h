// Families of data types, and going from a DataType to a C++ type.
#pragma once

#include <cstdint>
#include <type_traits>

#include "atb/data_type.h"
#include "core/fail.h"

namespace atb::core {

/// The types that compute in f32.
constexpr bool is_float(DataType type) {
  return type == DataType::kF32 || type == DataType::kF16 || type == DataType::kBf16;
}

/// The integers that GEMM multiplies.
constexpr bool is_byte(DataType type) { return type == DataType::kU8 || type == DataType::kI8; }

constexpr bool is_integer(DataType type) { return type >= DataType::kU8 && type <= DataType::kI64; }

/// Calls f(std::type_identity<T>{}) with the C++ type of an integer DataType.
template <class F>
decltype(auto) visit_integer(DataType type, const F& f) {
  switch (type) {
    case DataType::kU8:
      return f(std::type_identity<std::uint8_t>{});
    case DataType::kI8:
      return f(std::type_identity<std::int8_t>{});
    case DataType::kU16:
      return f(std::type_identity<std::uint16_t>{});
    case DataType::kI16:
      return f(std::type_identity<std::int16_t>{});
    case DataType::kU32:
      return f(std::type_identity<std::uint32_t>{});
    case DataType::kI32:
      return f(std::type_identity<std::int32_t>{});
    case DataType::kI64:
      return f(std::type_identity<std::int64_t>{});
    default:
      fail(ErrorCode::kInternal, type, " is not an integer type");
  }
}

}  // namespace atb::core
