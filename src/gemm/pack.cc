#include "gemm/pack.h"

#include <algorithm>

#include "core/fail.h"
#include "core/packed_format.h"
#include "core/shapes.h"
#include "kernels/copy.h"
#include "kernels/pack_runs.h"

namespace atb::gemm {
namespace {

using core::kPanelWidth;
using core::PackedFormat;
using kernels::PanelSource;

/// Copies dense rows of floats to `items`, where the first of them starts in a panel.
void copy_floats(const PanelSource& source, std::byte* items, core::Isa isa) {
  kernels::copy_kernel(
      isa, size_of(source.dtype))({source.data, source.depth_stride, source.row_stride, items,
                                   kPanelWidth, 1, source.depth, source.rows});
}

/// Copies `count` rows, which lie in one panel on each side.
void copy_packed(const PackedFormat& format, const std::byte* from, std::int64_t from_row,
                 std::byte* to, std::int64_t to_row, std::int64_t count, core::Isa isa) {
  const auto copy = [&](std::int64_t from_offset, std::int64_t to_offset, std::int64_t bytes,
                        std::int64_t item_bytes) {
    if (bytes == 0) return;
    kernels::copy_kernel(isa, static_cast<std::size_t>(item_bytes))(
        {from + from_offset, kPanelWidth, 1, to + to_offset, kPanelWidth, 1,
         bytes / item_bytes / kPanelWidth, count});
  };
  copy(format.header_offset_of(from_row, 0), format.header_offset_of(to_row, 0),
       format.header_bytes, format.header_item_bytes);
  copy(format.offset_of(from_row, 0), format.offset_of(to_row, 0), format.body_bytes,
       format.body_item_bytes);
}

DenseWeight dense_weight(const Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data()), tensor.dtype(), tensor.shape(),
          tensor.strides()};
}

/// Up to `count` rows of one matrix, from `row` on.
PanelSource rows_of(const DenseWeight& weight, std::int64_t matrix, std::int64_t row,
                    std::int64_t count = kPanelWidth) {
  const std::size_t axis = weight.shape.size() - 2;
  const std::int64_t offset =
      core::offset_of(matrix, core::sub_dims(weight.shape, 0, axis), weight.strides) +
      row * weight.strides[axis];
  return {weight.data + offset * core::element_bytes(weight.dtype),
          weight.dtype,
          weight.strides[axis],
          weight.strides.back(),
          std::min(count, weight.shape[axis] - row),
          weight.shape.back()};
}

}  // namespace

void pack_dense(const DenseWeight& weight, Layout layout, std::byte* to, core::Isa isa,
                const core::Parallel& parallel) {
  const std::int64_t size = core::element_count(weight.shape);
  if (size == 0) return;
  const bool quantizes = core::is_quantized(layout);
  const std::int64_t rows = weight.shape[weight.shape.size() - 2];
  const std::int64_t depth = weight.shape.back();
  const PackedFormat format(quantizes ? DataType::kF32 : weight.dtype, layout, depth);
  const kernels::RunPacker& packer = kernels::run_packer(isa);
  const std::int64_t panels = core::ceil_div(rows, kPanelWidth);
  const auto for_each_panel = [&](const auto& f) {
    parallel.ranges(size / rows / depth * panels, depth * kPanelWidth,
                    [&](std::int64_t begin, std::int64_t end) {
                      for (std::int64_t i = begin; i < end; ++i) {
                        f(i, rows_of(weight, i / panels, i % panels * kPanelWidth));
                      }
                    });
  };
  if (quantizes) {
    for_each_panel([&](std::int64_t i, const PanelSource& source) {
      if (const std::int64_t row = packer.find_unfit_row(source); row >= 0) {
        core::refuse("row ", i % panels * kPanelWidth + row,
                     size > rows * depth ? core::cat(" of matrix ", i / panels) : "",
                     " of the weight ", weight.shape,
                     " has a NaN, an infinity or a value beyond ±2^127, which ", to_string(layout),
                     " cannot hold");
      }
    });
  }
  for_each_panel([&](std::int64_t i, const PanelSource& source) {
    std::byte* const panel = to + i * format.panel_bytes();
    if (format.has_runs() || source.rows < kPanelWidth) format.clear_panel(panel);
    if (format.has_runs()) return packer.pack(source, format, panel);
    copy_floats(source, panel, isa);
  });
}

Tensor join(std::span<const Tensor> parts, const Buffer& memory) {
  const Layout layout = once_packed(parts[0].layout());
  const std::int64_t depth = parts[0].shape()[1];
  std::int64_t total = 0;
  for (const Tensor& part : parts) total += part.shape()[0];
  Tensor packed(parts[0].dtype(), {total, depth}, memory.data(),
                {.owner = memory.owner(), .layout = layout});
  if (packed.size() == 0) return packed;

  const core::Isa isa = core::choose_isa({});
  auto* const to = static_cast<std::byte*>(memory.data());
  if (parts.size() == 1 && parts[0].layout() == Layout::kStrided) {
    pack_dense(dense_weight(parts[0]), layout, to, isa, {});
    return packed;
  }
  const PackedFormat format(packed.dtype(), layout, depth);
  if (total % kPanelWidth != 0) format.clear_panel(to + total / kPanelWidth * format.panel_bytes());
  std::int64_t done = 0;
  for (const Tensor& part : parts) {
    const bool dense = part.layout() == Layout::kStrided;
    for (std::int64_t row = 0; row < part.shape()[0];) {
      // As many rows as lie in one panel on each side.
      const std::int64_t used = std::max(done % kPanelWidth, dense ? 0 : row % kPanelWidth);
      const std::int64_t count = std::min(kPanelWidth - used, part.shape()[0] - row);
      if (dense) {
        copy_floats(rows_of(dense_weight(part), 0, row, count), to + format.offset_of(done, 0),
                    isa);
      } else {
        copy_packed(format, static_cast<const std::byte*>(part.data()), row, to, done, count, isa);
      }
      row += count;
      done += count;
    }
  }
  return packed;
}

}  // namespace atb::gemm
