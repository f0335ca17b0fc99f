#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

namespace atb {

/// f16 and bf16 are storage types: operators compute in f32 and round their result once.
/// f64 can be moved and cast, but not computed with. A bool is one byte; any but 0 is true.
enum class DataType : std::uint8_t {
  kNone,  ///< The type of an absent tensor.
  kBool,
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kI64,
  kF16,
  kBf16,
  kF32,
  kF64,
};

// These are inline for plugins, which link to nothing of atb's.

/// Bytes per element.
constexpr std::size_t size_of(DataType type) {
  constexpr std::array<std::uint8_t, 13> kSizes{0, 1, 1, 1, 2, 2, 4, 4, 8, 2, 2, 4, 8};
  const auto index = static_cast<std::size_t>(type);
  return index < kSizes.size() ? kSizes[index] : 0;
}

/// "f32", "bf16", "i64", "bool", ...
constexpr std::string_view to_string(DataType type) {
  constexpr std::array kNames{"none", "bool", "u8",  "i8",   "u16", "i16", "u32",
                              "i32",  "i64",  "f16", "bf16", "f32", "f64"};
  const auto index = static_cast<std::size_t>(type);
  return index < kNames.size() ? kNames[index] : "unknown";
}

/// The DataType of a C++ type, or kNone.
template <class T>
inline constexpr DataType kDataTypeOf = DataType::kNone;
template <>
inline constexpr DataType kDataTypeOf<bool> = DataType::kBool;
template <>
inline constexpr DataType kDataTypeOf<std::uint8_t> = DataType::kU8;
template <>
inline constexpr DataType kDataTypeOf<std::int8_t> = DataType::kI8;
template <>
inline constexpr DataType kDataTypeOf<std::uint16_t> = DataType::kU16;
template <>
inline constexpr DataType kDataTypeOf<std::int16_t> = DataType::kI16;
template <>
inline constexpr DataType kDataTypeOf<std::uint32_t> = DataType::kU32;
template <>
inline constexpr DataType kDataTypeOf<std::int32_t> = DataType::kI32;
template <>
inline constexpr DataType kDataTypeOf<std::int64_t> = DataType::kI64;
template <>
inline constexpr DataType kDataTypeOf<float> = DataType::kF32;
template <>
inline constexpr DataType kDataTypeOf<double> = DataType::kF64;

}  // namespace atb
