#include "core/packed_format.h"

#include <algorithm>
#include <array>

#include "core/fail.h"
#include "core/shapes.h"
#include "core/types.h"

namespace atb {
namespace {

using core::WeightKind;

struct LayoutInfo {
  std::string_view name;
  WeightKind kind = WeightKind::kF32;  ///< If it is quantised.
  std::int64_t group = 0;
};

/// In the order of Layout.
constexpr std::array<LayoutInfo, 9> kLayouts{{{"strided"},
                                              {"packed"},
                                              {"int8", WeightKind::kInt8},
                                              {"int8_group32", WeightKind::kInt8Groups, 32},
                                              {"int8_group64", WeightKind::kInt8Groups, 64},
                                              {"int8_group128", WeightKind::kInt8Groups, 128},
                                              {"int4_group32", WeightKind::kInt4Groups, 32},
                                              {"int4_group64", WeightKind::kInt4Groups, 64},
                                              {"int4_group128", WeightKind::kInt4Groups, 128}}};

WeightKind kind_of(DataType type, Layout layout) {
  const auto index = static_cast<std::size_t>(layout);
  if (index >= kLayouts.size()) core::refuse("there is no layout number ", index);
  if (core::is_quantized(layout)) {
    if (type != DataType::kF32) {
      core::refuse("a weight in the layout ", to_string(layout), " has the type f32, not ", type);
    }
    return kLayouts[index].kind;
  }
  if (core::is_byte(type)) return WeightKind::kBytes;
  if (!core::is_float(type))
    core::refuse("a packed weight is f32, f16, bf16, u8 or i8, not ", type);
  if (type == DataType::kF32) return WeightKind::kF32;
  return type == DataType::kF16 ? WeightKind::kF16 : WeightKind::kBf16;
}

}  // namespace

std::string_view to_string(Layout layout) {
  const auto index = static_cast<std::size_t>(layout);
  return index < kLayouts.size() ? kLayouts[index].name : "unknown";
}

namespace core {

PackedFormat::PackedFormat(DataType type, Layout layout, std::int64_t depth)
    : kind(kind_of(type, layout)), group(kLayouts[static_cast<std::size_t>(layout)].group) {
  if (!has_runs()) {
    body_item_bytes = element_bytes(type);
    run_bytes = kRunLength * kPanelWidth * body_item_bytes;
    body_bytes = depth * kPanelWidth * body_item_bytes;
    return;
  }
  constexpr std::int64_t kLine = 64;
  header_item_bytes = group > 0 ? 2 : 4;
  const std::int64_t items = group > 0 ? ceil_div(depth, group) : std::int64_t{depth > 0};
  header_bytes = round_up(items * kPanelWidth * header_item_bytes, kLine);
  body_item_bytes = 4;
  run_bytes = kRunLength * kPanelWidth / (kind == WeightKind::kInt4Groups ? 2 : 1);
  body_bytes = ceil_div(depth, kRunLength) * run_bytes;
}

void PackedFormat::clear_panel(std::byte* panel) const {
  const std::uint8_t zeros = !has_runs() ? 0 : kind == WeightKind::kInt4Groups ? 0x88 : 0x80;
  std::fill_n(panel, header_bytes, std::byte{0});
  std::fill_n(panel + header_bytes, body_bytes, std::byte{zeros});
}

std::int64_t checked_packed_bytes(DataType type, const Dims& shape, Layout layout) {
  if (shape.size() != 2 && shape.size() != 3) {
    refuse("a packed weight has shape [N, K] or [count, N, K], not ", shape);
  }
  // Padding multiplies the size by under 2^10, so this cannot overflow.
  const std::int64_t bytes =
      PackedFormat(type, layout, shape.back()).matrix_bytes(shape[shape.size() - 2]) *
      (shape.size() == 3 ? shape[0] : 1);
  if (bytes > kMaxTensorBytes) {
    fail(ErrorCode::kLimitExceeded, "a packed weight of ", type, " ", shape,
         " is past the limit of 2^47 bytes");
  }
  return bytes;
}

}  // namespace core
}  // namespace atb
