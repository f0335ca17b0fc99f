#include "ops/device/panels.h"

#include "core/fail.h"

namespace atb::ops::device {
namespace {

using core::kPanelWidth;
using core::kRunLength;
using core::WeightKind;

constexpr std::int64_t kLargestGroup = 128;

/// By a power of two, it is a shift.
Scalar floor_div(const Scalar& x, std::int64_t divisor) {
  return dsl::call("floor_div", {x, divisor});
}

/// Row `row` of the patches is a tap of a plane, and column `col` is an output.
Scalar read_patch(Form& k, const Scalar& matrix, const Scalar& row, const Scalar& col) {
  Scalar taps = row;
  Scalar outputs = col;
  Scalar offset = matrix;
  Scalar is_inside = col >= 0;
  for (const char* const axis : {"2", "1", "0"}) {
    const auto of = [&](const char* field) { return k.integer(core::cat("window_", field, axis)); };
    const Scalar outer_taps = k.let(taps / of("taps"));
    const Scalar outer_outputs = k.let(outputs / of("outputs"));
    const Scalar at = k.let((outputs - outer_outputs * of("outputs")) * of("stride") +
                            (taps - outer_taps * of("taps")) * of("dilation") - of("before"));
    is_inside = is_inside & (at >= 0) & (at < of("size"));
    offset = offset + at * of("pitch");
    taps = outer_taps;
    outputs = outer_outputs;
  }
  const Array element = k.local("patch", DataType::kF32, {});
  element() = 0;
  if (const auto inside = k.when(is_inside)) {
    element() = k["b"](offset + taps * k.integer("window_plane"));
  }
  return element();
}

}  // namespace

Panels::Panels(DeviceStep& step, Source source, WeightKind kind, DataType dtype)
    : source_(source), kind_(kind), dtype_(dtype) {
  step.variant(static_cast<std::int64_t>(source))
      .variant(static_cast<std::int64_t>(kind))
      .variant(static_cast<std::int64_t>(dtype));
}

Panels Panels::packed(DeviceStep& step, const Value& b) {
  const core::PackedFormat format(b.dtype, b.layout, b.shape.back());
  step.read("b", b, format.has_runs() ? DataType::kU32 : b.dtype)
      .integer("b_panel", format.panel_bytes() / format.body_item_bytes)
      .integer("b_header", format.header_bytes / format.body_item_bytes);
  if (core::is_quantized(b.layout)) {
    step.read("b_scales", b, format.group > 0 ? DataType::kBf16 : DataType::kF32);
  }
  // With this, finding an item's group needs no division by a variable.
  if (format.group > 0) step.integer("b_groups_in_largest", kLargestGroup / format.group);
  return {step, Source::kPacked, format.kind, b.dtype};
}

Panels Panels::dense(DeviceStep& step, const Value& b, std::int64_t cols, std::int64_t k_stride,
                     std::int64_t col_stride) {
  step.read("b", b)
      .integer("b_last_col", cols - 1)
      .integer("b_k_stride", k_stride)
      .integer("b_col_stride", col_stride);
  return {step, Source::kDense, WeightKind::kF32, b.dtype};
}

Panels Panels::patches(DeviceStep& step, const Value& b, const kernels::Window& window) {
  step.read("b", b).integer("b_last_col", window.outputs() - 1);
  std::int64_t pitch = 1;
  for (std::size_t i = window.axes.size(); i-- > 0;) {
    const kernels::WindowAxis& axis = window.axes[i];
    for (const auto& [field, value] : {std::pair("size", axis.size),
                                       {"taps", axis.taps},
                                       {"outputs", axis.outputs},
                                       {"stride", axis.stride},
                                       {"dilation", axis.dilation},
                                       {"before", axis.before},
                                       {"pitch", pitch}}) {
      step.integer(core::cat("window_", field, i), value);
    }
    pitch *= axis.size;
  }
  step.integer("window_plane", pitch);
  return {step, Source::kPatches, WeightKind::kF32, b.dtype};
}

std::string Panels::name_of(const Value& b) {
  if (!core::is_quantized(b.layout)) return std::string(to_string(b.dtype));
  const WeightKind kind = core::PackedFormat(b.dtype, b.layout, 0).kind;
  if (kind == WeightKind::kInt8) return "int8";
  return kind == WeightKind::kInt8Groups ? "int8_groups" : "int4_groups";
}

Scalar Panels::items(const Scalar& depth) const {
  return has_runs() ? (depth + (kRunLength - 1)) / kRunLength * items_per_run() : depth;
}

// As packed_format.h has it, byte i of item j has element 8·i + j of a run, or as nibbles,
// elements 8·i + 2·j and the next.
std::vector<Scalar> Panels::positions(Form& k, const Scalar& item) const {
  if (!has_runs()) return {item};
  const std::int64_t in_byte = 8 / items_per_run();
  const Scalar first = k.let(
      floor_div(item, items_per_run()) * kRunLength + item % items_per_run() * in_byte, "position");
  std::vector<Scalar> all;
  all.reserve(4 * in_byte);
  for (std::int64_t i = 0; i < 4 * in_byte; ++i) {
    all.push_back(first + (i / in_byte * 8 + i % in_byte));
  }
  return all;
}

Panels::Item Panels::word(Form& k, const Scalar& start, const Scalar& number) const {
  const Scalar words = k.let(start + k.integer("b_header") + number * kPanelWidth, "words");
  Scalar scales = start;
  if (kind_ == WeightKind::kInt8Groups || kind_ == WeightKind::kInt4Groups) {
    const Scalar run = floor_div(number, items_per_run());
    const Scalar group =
        floor_div(run * k.integer("b_groups_in_largest"), kLargestGroup / kRunLength);
    scales = k.let(start * 2 + group * kPanelWidth, "scales");
  }
  return [=, this, &k](const Scalar& lane, std::size_t i) {
    const std::size_t bits = kind_ == WeightKind::kInt4Groups ? 4 : 8;
    const std::int64_t levels = std::int64_t{1} << bits;
    const Scalar level = floor_div(k["b"](words + lane), std::int64_t{1} << (bits * i)) % levels;
    if (kind_ == WeightKind::kBytes) return dtype_ == DataType::kU8 ? level : level - levels / 2;
    return (cast(level, DataType::kF32) - levels / 2) * k["b_scales"](scales + lane);
  };
}

Panels::Item Panels::item(Form& k, const Scalar& matrix, const Scalar& panel,
                          const Scalar& number) const {
  if (source_ == Source::kPacked) {
    const Scalar start = k.let((matrix + panel) * k.integer("b_panel"), "start");
    if (has_runs()) return word(k, start, number);
    const Scalar first = k.let(start + number * kPanelWidth, "elements");
    return
        [=, &k](const Scalar& lane, std::size_t /*i*/) -> Scalar { return k["b"](first + lane); };
  }
  return [=, this, &k](const Scalar& lane, std::size_t /*i*/) -> Scalar {
    const Scalar col = k.let(minimum(panel * kPanelWidth + lane, k.integer("b_last_col")), "b_col");
    if (source_ == Source::kPatches) return read_patch(k, matrix, number, col);
    return k["b"](matrix + number * k.integer("b_k_stride") + col * k.integer("b_col_stride"));
  };
}

}  // namespace atb::ops::device
