#include "graph/weight_type.h"

#include <algorithm>

#include "atb/infer_op_params.h"
#include "atb/pack_weight.h"
#include "atb/registry.h"
#include "core/fail.h"
#include "core/packed_format.h"

namespace atb::graph {

WeightType WeightType::named(std::string_view name, Layout int8) {
  if (name.empty()) return {};
  for (const DataType dtype : {DataType::kF32, DataType::kF16, DataType::kBf16}) {
    if (name == to_string(dtype)) return {dtype};
  }
  if (name == "int8") return {.layout = int8};
  if (name == "int4") return {.layout = Layout::kInt4Group32, .table_layout = int8};
  core::fail(ErrorCode::kUnsupported, "weights is ", core::quote(name),
             "; give 'f32', 'f16', 'bf16', 'int8' or 'int4', or leave it out for the "
             "model's own type");
}

bool WeightType::holds(const Tensor& weight) const {
  if (core::is_quantized(layout)) return weight.layout() == layout;
  return dtype == DataType::kNone ||
         (dtype == weight.dtype() && !core::is_quantized(weight.layout()));
}

Tensor WeightType::convert(const Tensor& weight, const Context& context) const {
  if (holds(weight)) return weight;
  if (core::is_quantized(layout)) return pack_weight(weight, layout, context);
  Tensor copy = make_operation(CastParam{.to = dtype})->run({weight}, context).front();
  const auto is_infinite = [](std::uint16_t half) { return (half & 0x7FFFU) == 0x7C00U; };
  const std::span halves(static_cast<const std::uint16_t*>(copy.data()),
                         static_cast<std::size_t>(copy.size()));
  if (dtype == DataType::kF16 && std::ranges::any_of(halves, is_infinite)) {
    core::refuse("it has a value beyond ±65504, which f16 cannot hold; use bf16");
  }
  return copy;
}

std::string_view held_as(const Tensor& weight) {
  return core::is_quantized(weight.layout()) ? to_string(weight.layout())
                                             : to_string(weight.dtype());
}

}  // namespace atb::graph
