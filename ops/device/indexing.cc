#include "ops/device/indexing.h"

#include "core/fail.h"
#include "core/shapes.h"
#include "ops/device/lines.h"
#include "runtime/copy_steps.h"
#include "runtime/device_steps.h"

namespace atb::ops::device {

void add_gather_elements(Builder& builder, const Value& x, const Value& indices, std::size_t axis,
                         const Value& y) {
  Dims reached = y.shape;
  reached[axis] = x.shape[axis];
  const AxisSet axes = AxisSet().set(axis);
  const DataType bits = bits_of(x.dtype);
  const Value target = as_lines(builder, y, axes);
  LineStep step(builder, core::cat("gather_elements_", bits), target);
  step.read_lines("x", as_lines(builder, x.view(reached, x.strides), axes), bits)
      .read_lines("indices", as_lines(builder, indices, axes))
      .write_lines("y", target, bits)
      .integer("size", x.shape[axis])
      .check("index", index_in(indices));
  step.add_lines([](Form& k, const LineGroup& lines) {
    lines.for_lines([&](const Line& line) {
      lines.for_elements(line, [&](const Scalar& i) {
        at_index(k, "index", lines.at("indices", line, i), k.integer("size"),
                 [&](const Scalar& at) { lines.at("y", line, i) = lines.at("x", line, at); });
      });
    });
  });
}

// A worker has one column of every `shares`-th row, and goes through the indices in order. So the
// last of a repeat wins.
void add_update_rows(Builder& builder, const Value& table, const Value& indices,
                     const Value& rows) {
  const std::int64_t shares = runtime::accelerator_of(builder).traits().is_cpu ? 2 : 64;
  const std::int64_t width = rows.size() / indices.size();
  constexpr std::string_view kReason = "the elements of a row are not evenly spaced";
  const Value from = reshaped(builder, rows, {rows.shape[0], width}, kReason);
  const Value to = reshaped(builder, table, {table.shape[0], width}, kReason);
  const DataType bits = bits_of(table.dtype);
  DeviceStep step(builder, core::cat("update_rows_", bits));
  step.read("indices", indices).read("rows", from, bits).write("table", to, bits);
  step.integer("count", indices.size()).integer("size", table.shape[0]).integer("width", width);
  step.integer("from_row", from.strides[0]).integer("from_step", from.strides[1]);
  step.integer("to_row", to.strides[0]).integer("to_step", to.strides[1]);
  step.check("index", index_in(indices));
  step.step().bytes = static_cast<double>(2 * rows.size() * core::element_bytes(bits));
  step.add([&](Form& k) {
    for_items(k, k.integer("width") * shares, [&](const Scalar& item) {
      const Scalar share = k.let(item / k.integer("width"), "share");
      const Scalar column = k.let(item - share * k.integer("width"), "column");
      for (const Scalar& i : k.loop(0, k.integer("count"))) {
        at_index(k, "index", k["indices"](i), k.integer("size"), [&](const Scalar& row) {
          if (const auto own = k.when(row % shares == share)) {
            k["table"](row * k.integer("to_row") + column * k.integer("to_step")) =
                k["rows"](i * k.integer("from_row") + column * k.integer("from_step"));
          }
        });
      }
    });
  });
  if (to.storage != table.storage) {
    add_copy(builder, to.view(table.shape, core::contiguous_strides(table.shape)), table, "");
  }
}

void add_range(Builder& builder, std::int64_t start, std::int64_t stride, const Value& y) {
  DeviceStep step(builder, core::cat("range_", y.dtype));
  step.write("y", y).integer("count", y.size()).integer("start", start).integer("stride", stride);
  step.add([](Form& k) {
    for_items(k, k.integer("count"),
              [&](const Scalar& i) { k["y"](i) = k.integer("start") + i * k.integer("stride"); });
  });
}

}  // namespace atb::ops::device
