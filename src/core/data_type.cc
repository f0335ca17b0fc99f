#include "atb/data_type.h"

#include <array>

namespace atb {
namespace {

struct TypeInfo {
  std::string_view name;
  std::size_t size;
};

// In the order of DataType.
constexpr auto kTypes = std::to_array<TypeInfo>({
    {"none", 0},
    {"bool", 1},
    {"u8", 1},
    {"i8", 1},
    {"u16", 2},
    {"i16", 2},
    {"u32", 4},
    {"i32", 4},
    {"i64", 8},
    {"f16", 2},
    {"bf16", 2},
    {"f32", 4},
    {"f64", 8},
});

TypeInfo info_of(DataType type) {
  const auto index = static_cast<std::size_t>(type);
  return index < kTypes.size() ? kTypes[index] : TypeInfo{"unknown", 0};
}

}  // namespace

std::size_t size_of(DataType type) { return info_of(type).size; }

std::string_view to_string(DataType type) { return info_of(type).name; }

}  // namespace atb
