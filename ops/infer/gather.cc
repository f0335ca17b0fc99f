// Gather and UpdateRows: reading and writing the slices of a table that indices pick.
#include <algorithm>
#include <cstring>

#include "core/shapes.h"
#include "ops/axes.h"
#include "ops/builtin.h"
#include "ops/slice_copy.h"
#include "runtime/copy_steps.h"

namespace atb {
BOOST_DESCRIBE_STRUCT(GatherParam, (), (axis))
BOOST_DESCRIBE_STRUCT(UpdateRowsParam, (), ())
}  // namespace atb

namespace atb::ops {
namespace {

constexpr std::string_view kStridedIndices = "indices are read without gaps";

/// `dims` without `axis` and those before it.
Dims after(const Dims& dims, std::size_t axis) {
  return core::sub_dims(dims, axis + 1, dims.size());
}

/// Contiguous indices into one axis of a table.
class Indices {
 public:
  Indices(const Value& indices, const Value& table, std::size_t axis)
      : indices_(indices), table_(table), axis_(axis) {}

  /// Checks all of them, and then calls f(position), where position(i) is index i counted from the
  /// start of the axis.
  template <class F>
  void checked(const std::byte* data, const F& f) const {
    if (indices_.dtype == DataType::kI32) {
      checked_as(reinterpret_cast<const std::int32_t*>(data), f);
    } else {
      checked_as(reinterpret_cast<const std::int64_t*>(data), f);
    }
  }

 private:
  template <class Index, class F>
  void checked_as(const Index* data, const F& f) const {
    const std::int64_t size = table_.shape[axis_];
    const std::int64_t count = indices_.size();
    for (std::int64_t i = 0; i < count; ++i) {
      if (data[i] < -size || data[i] >= size) fail(data[i], i);
    }
    f([data, size](std::int64_t i) { return data[i] + (data[i] < 0 ? size : 0); });
  }

  [[noreturn]] void fail(std::int64_t index, std::int64_t i) const {
    Dims position = indices_.shape;
    for (std::size_t axis = position.size(); axis-- > 0; i /= indices_.shape[axis]) {
      position[axis] = i % indices_.shape[axis];
    }
    const std::int64_t size = table_.shape[axis_];
    core::fail(ErrorCode::kOutOfRange, describe(indices_), " holds ", index, " at position ",
               position, ", but axis ", axis_, " of ", describe(table_),
               size == 0 ? " is empty, so no index is valid"
                         : core::cat(" takes indices from ", -size, " to ", size - 1));
  }

  Value indices_;
  Value table_;
  std::size_t axis_;
};

/// The axes of a table up to and including the gathered one. Strides count bytes.
struct TableAxes {
  Dims outer_shape;
  Dims outer_strides;
  std::int64_t stride = 0;
  /// Not 0 for a packed table, whose rows lie side by side in panels this far apart.
  std::int64_t panel_stride = 0;
  /// How many indices there are.
  std::int64_t picks = 0;

  /// Calls copy(offset in the table, i) for the slices i of the output from `begin` up to `end`.
  template <class Position, class Copy>
  void for_each(std::int64_t begin, std::int64_t end, Position position, Copy copy) const {
    const std::int64_t step = stride;
    const std::int64_t panel = panel_stride;
    for (std::int64_t outer = begin / picks; begin < end; ++outer) {
      const std::int64_t base = core::offset_of(outer, outer_shape, outer_strides);
      const std::int64_t first = outer * picks;
      for (const std::int64_t last = std::min(end, first + picks); begin < last; ++begin) {
        const std::int64_t at = position(begin - first);
        copy(panel == 0 ? base + at * step
                        : at / core::kPanelWidth * panel + at % core::kPanelWidth * step,
             begin);
      }
    }
  }
};

TableAxes table_axes(const Value& table, std::size_t axis, std::int64_t picks) {
  TableAxes axes{
      .outer_shape = core::sub_dims(table.shape, 0, axis), .outer_strides = {}, .picks = picks};
  const std::int64_t bytes = core::element_bytes(table.dtype);
  if (table.layout == Layout::kPacked) {
    axes.stride = bytes;
    axes.panel_stride = table.shape[1] * core::kPanelWidth * bytes;
    return axes;
  }
  // A stride that is never taken may be too large to multiply.
  const auto stride_bytes = [&](std::size_t i) {
    return table.shape[i] > 1 && table.size() > 0 ? table.strides[i] * bytes : 0;
  };
  for (std::size_t i = 0; i < axis; ++i) axes.outer_strides.push_back(stride_bytes(i));
  core::coalesce(axes.outer_shape, {&axes.outer_strides, 1});
  axes.stride = stride_bytes(axis);
  return axes;
}

/// For slices of one element, where a call for each would cost more than the copy.
template <std::int64_t kBytes>
std::function<void(const Call&)> gather_elements(const Indices& indices, const TableAxes& axes,
                                                 std::int64_t count) {
  return [=](const Call& call) {
    indices.checked(call.read(1), [&](auto position) {
      call.parallel().ranges(count, 1, [&](std::int64_t begin, std::int64_t end) {
        axes.for_each(begin, end, position,
                      [table = call.read(0), y = call.write()](std::int64_t from, std::int64_t i) {
                        std::memcpy(y + i * kBytes, table + from, kBytes);
                      });
      });
    });
  };
}

std::function<void(const Call&)> gather_slices(core::Isa isa, const Indices& indices,
                                               const TableAxes& axes, const Value& slice,
                                               std::int64_t count) {
  const SliceCopy copier(isa, slice.dtype, slice.shape, slice.strides,
                         core::contiguous_strides(slice.shape));
  const std::int64_t cost = slice.size() / copier.parts();
  const std::int64_t bytes = slice.size() * core::element_bytes(slice.dtype);
  return [=](const Call& call) {
    const std::byte* table = call.read(0);
    std::byte* y = call.write();
    indices.checked(call.read(1), [&](auto position) {
      call.parallel().ranges(copier.parts() * count, cost,
                             [&](std::int64_t begin, std::int64_t end) {
                               for (std::int64_t part = begin / count; part * count < end; ++part) {
                                 axes.for_each(std::max<std::int64_t>(begin - part * count, 0),
                                               std::min(end - part * count, count), position,
                                               [&](std::int64_t from, std::int64_t i) {
                                                 copier.copy(table + from, y + i * bytes, part);
                                               });
                               }
                             });
    });
  };
}

class Gather final : public Builtin<GatherParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const Value& table = inputs[0];
    const Value& indices = inputs[1];
    const std::size_t axis = axis_of(table, param().axis);
    if (table.layout == Layout::kPacked && axis != 0) {
      refuse("axis is ", param().axis, ", but ", describe(table),
             " is packed and can be read only along axis 0; pass the dense table");
    }
    if (const std::size_t rank = table.rank() - 1 + indices.rank(); rank > kMaxRank) {
      core::fail(ErrorCode::kLimitExceeded, describe(table), " and ", describe(indices), " give ",
                 rank, " axes, but a tensor has at most ", kMaxRank);
    }
    Dims shape = core::sub_dims(table.shape, 0, axis);
    for (const std::int64_t size : indices.shape) shape.push_back(size);
    for (const std::int64_t size : after(table.shape, axis)) shape.push_back(size);
    return {{table.dtype, shape}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& table = inputs[0];
    const Value& y = outputs[0];
    if (y.size() == 0) return;
    const std::size_t axis = axis_of(table, param().axis);
    const bool packed = table.layout == Layout::kPacked;
    const Value slice{.dtype = table.dtype,
                      .shape = after(table.shape, axis),
                      .strides = packed ? Dims{core::kPanelWidth} : after(table.strides, axis)};
    const Indices indices(inputs[1], table, axis);
    const TableAxes axes = table_axes(table, axis, inputs[1].size());
    const std::int64_t count = y.size() / slice.size();

    runtime::Step step{.kernel = core::cat(packed ? "gather_packed_" : "gather_", table.dtype),
                       .reads = {table, runtime::contiguous(builder, inputs[1], kStridedIndices)},
                       .writes = {y}};
    switch (slice.size() == 1 ? size_of(table.dtype) : 0) {
      case 1:
        step.run = gather_elements<1>(indices, axes, count);
        break;
      case 2:
        step.run = gather_elements<2>(indices, axes, count);
        break;
      case 4:
        step.run = gather_elements<4>(indices, axes, count);
        break;
      case 8:
        step.run = gather_elements<8>(indices, axes, count);
        break;
      default:
        step.run = gather_slices(builder.isa(), indices, axes, slice, count);
    }
    builder.add(std::move(step));
  }
};

/// `value`, or a copy if writing to `table` could change it.
Value apart_from(Builder& builder, const Value& value, const Value& table) {
  if (value.storage != table.storage) return value;
  const Value copy = builder.temporary(value.dtype, value.shape, value.name);
  runtime::add_copy(builder, value, copy, "it shares memory with the table that is updated");
  return copy;
}

class UpdateRows final : public Builtin<UpdateRowsParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const Value& table = inputs[0];
    const Value& indices = inputs[1];
    const Value& rows = inputs[2];
    if (table.rank() == 0) refuse("table ", describe(table), " is a scalar, but needs [R, ...]");
    if (indices.rank() != 1) refuse("indices is ", describe(indices), ", but needs one axis, [n]");
    if (rows.dtype != table.dtype) {
      refuse("rows ", describe(rows), " is ", rows.dtype, ", but table ", describe(table),
             " needs ", table.dtype);
    }
    Dims shape = table.shape;
    shape[0] = indices.shape[0];
    if (rows.shape != shape) {
      refuse("rows is ", describe(rows), ", but ", describe(table), " and ", describe(indices),
             " need ", shape);
    }
    return {{table.dtype, table.shape}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& table = outputs[0];
    if (inputs[2].size() == 0) return;
    const Value picks =
        runtime::contiguous(builder, apart_from(builder, inputs[1], table), kStridedIndices);
    const Value rows = apart_from(builder, inputs[2], table);
    const Indices indices(inputs[1], inputs[0], 0);
    const SliceCopy copier(builder.isa(), table.dtype, after(table.shape, 0),
                           after(rows.strides, 0), after(table.strides, 0));
    const std::int64_t count = rows.shape[0];
    const std::int64_t cost = rows.size() / copier.parts();
    const std::int64_t from_stride = table_axes(rows, 0, count).stride;
    const std::int64_t to_stride = table_axes(table, 0, count).stride;

    const auto run = [=](const Call& call) {
      const std::byte* from = call.read(1);
      std::byte* to = call.write();
      indices.checked(call.read(0), [&](auto position) {
        // Threads share out the parts of a row, not the rows, so that the last of a repeat wins.
        call.parallel().ranges(copier.parts(), cost, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = 0; i < count; ++i) {
            for (std::int64_t part = begin; part < end; ++part) {
              copier.copy(from + i * from_stride, to + position(i) * to_stride, part);
            }
          }
        });
      });
    };
    builder.add({.kernel = core::cat("update_rows_", table.dtype),
                 .reads = {picks, rows},
                 .writes = {table},
                 .run = run});
  }
};

}  // namespace

void register_gather(Registry& registry) {
  const InputInfo indices{.name = "indices", .data_types = index_types()};
  add_builtin<Gather>(
      registry,
      {.summary = "Picks slices of a table along an axis by index, as an embedding lookup does.",
       .inputs = {{.name = "table", .data_types = all_types(), .accepts_packed = true}, indices},
       .outputs = {{.name = "y"}}});
  add_builtin<UpdateRows>(
      registry,
      {.summary = "Overwrites the rows of a table that indices pick, in the table's own memory.",
       .inputs = {{.name = "table", .data_types = all_types(), .updated = true},
                  indices,
                  {.name = "rows", .data_types = all_types()}},
       .outputs = {{.name = "updated_table", .same_as_input = 0}}});
}

}  // namespace atb::ops
