#include "runtime/copy_steps.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <utility>

#include "core/fail.h"
#include "kernels/copy.h"
#include "runtime/blocks.h"
#include "runtime/device_steps.h"
#include "runtime/expression_step.h"

namespace atb::runtime {
namespace {

void note_copy(Builder& builder, const Value& value, std::string_view reason) {
  if (!reason.empty()) builder.note(core::cat("copied ", core::quote(value.name), ": ", reason));
}

/// The axis with the smallest stride other than 0; the last if there is none.
std::size_t densest_axis(const Dims& strides) {
  std::size_t best = strides.size() - 1;
  for (std::size_t axis = best; axis-- > 0;) {
    if (strides[axis] != 0 && std::abs(strides[axis]) < std::abs(strides[best])) best = axis;
  }
  return best;
}

/// Moves the axes along which each side is densest to the end, where the kernel sees them, and
/// tells whether they differ.
bool order_axes(Dims& shape, Dims& from, Dims& to) {
  if (shape.size() < 2) return false;
  const std::size_t last = shape.size() - 1;
  const auto swap_axes = [&](std::size_t a, std::size_t b) {
    for (Dims* dims : {&shape, &from, &to}) std::swap((*dims)[a], (*dims)[b]);
  };
  swap_axes(densest_axis(to), last);
  const std::size_t source_axis = densest_axis(from);
  if (source_axis == last) return false;
  swap_axes(source_axis, last - 1);
  // Threads take runs of rows, and each needs many of them to fill its cache lines.
  if (shape[last - 1] < shape[last]) swap_axes(last - 1, last);
  return true;
}

void add_conversion(Builder& builder, const Value& from, const Value& to) {
  expr::Expr cast;
  cast.cast(cast.input(0), to.dtype);
  add_expression(builder, cast, {&from, 1}, to);
}

}  // namespace

void add_copy(Builder& builder, const Value& from, const Value& to, std::string_view reason) {
  if (to.size() == 0) return;
  note_copy(builder, from, reason);
  if (builder.on_device() && forms_of(builder).add_copy(builder, from, to)) return;
  Dims shape = to.shape;
  std::array strides{from.strides, to.strides};
  core::coalesce(shape, strides);
  const bool transposes = order_axes(shape, strides[0], strides[1]);

  builder.add({
      .kernel = builder.kernel_name(core::cat(transposes ? "transpose_" : "copy_", to.dtype)),
      .reads = {from},
      .writes = {to},
      .run =
          [copy = kernels::copy_kernel(builder.isa(), size_of(to.dtype)),
           bytes = core::element_bytes(to.dtype), planes = Planes(shape, 1),
           source = Planes(strides[0], 0), target = Planes(strides[1], 0)](const Call& call) {
            for_each_block(call.parallel(), planes, 1, [&](const Block& block) {
              copy({.from = call.read(0) + block.offset(planes, source) * bytes,
                    .from_row_stride = source.row,
                    .from_col_stride = source.col,
                    .to = call.write() + block.offset(planes, target) * bytes,
                    .to_row_stride = target.row,
                    .to_col_stride = target.col,
                    .rows = block.rows,
                    .cols = block.cols});
            });
          },
  });
}

Value contiguous(Builder& builder, const Value& value, std::string_view reason) {
  if (!value.present() || value.is_contiguous()) return value;
  const Value copy = builder.temporary(value.dtype, value.shape, value.name);
  add_copy(builder, value, copy, reason);
  return copy;
}

Value converted(Builder& builder, const Value& value, DataType dtype, std::string_view reason) {
  if (!value.present() || value.dtype == dtype) return value;
  const Value copy = builder.temporary(dtype, value.shape, value.name);
  if (copy.size() != 0) note_copy(builder, value, reason);
  add_conversion(builder, value, copy);
  return copy;
}

Value reshaped(Builder& builder, const Value& value, const Dims& shape, std::string_view reason) {
  if (const auto strides = core::reshape_strides(value.shape, value.strides, shape)) {
    return value.view(shape, *strides);
  }
  return contiguous(builder, value, reason).view(shape, core::contiguous_strides(shape));
}

Value apart_from(Builder& builder, const Value& value, const Value& updated) {
  if (!value.present() || value.storage != updated.storage) return value;
  const Value copy = builder.temporary(value.dtype, value.shape, value.name);
  add_copy(builder, value, copy, "it shares memory with the tensor that is updated");
  return copy;
}

Value f32_target(Builder& builder, const Value& output) {
  if (output.dtype == DataType::kF32) return output;
  return builder.temporary(DataType::kF32, output.shape, output.name);
}

void store_f32_target(Builder& builder, const Value& target, const Value& output) {
  if (target.dtype != output.dtype) add_conversion(builder, target, output);
}

}  // namespace atb::runtime
