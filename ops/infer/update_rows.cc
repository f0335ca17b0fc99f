#include "core/shapes.h"
#include "ops/axes.h"
#include "ops/builtin.h"
#include "ops/device/indexing.h"
#include "ops/indices.h"
#include "ops/slice_copy.h"
#include "runtime/copy_steps.h"

namespace atb {
BOOST_DESCRIBE_STRUCT(UpdateRowsParam, (), ())
}

namespace atb::ops {
namespace {

Dims of_row(const Dims& dims) { return core::sub_dims(dims, 1, dims.size()); }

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
    if (table.shape[0] == 0 && shape[0] > 0) {
      refuse("table ", describe(table), " has no rows for ", describe(indices), " to pick");
    }
    return {{table.dtype, table.shape}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& table = outputs[0];
    if (inputs[2].size() == 0) return;
    const Value picks = contiguous_indices(builder, apart_from(builder, inputs[1], table));
    const Value rows = apart_from(builder, inputs[2], table);
    if (builder.on_device()) return device::add_update_rows(builder, table, picks, rows);
    const Indices indices(inputs[1], inputs[0], 0);
    const SliceCopy copier(builder.isa(), table.dtype, of_row(table.shape), of_row(rows.strides),
                           of_row(table.strides));
    const std::int64_t count = rows.shape[0];
    const std::int64_t cost = rows.size() / copier.parts();
    const std::int64_t from_stride = stride_bytes(rows, 0);
    const std::int64_t to_stride = stride_bytes(table, 0);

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
                 .run = run,
                 .bytes = 2.0 * rows.size() * size_of(rows.dtype)});
  }
};

}  // namespace

void register_update_rows(Registry& registry) {
  add_builtin<UpdateRows>(
      registry,
      {.summary = "Overwrites the rows of a table that indices pick, in the table's own memory.",
       .inputs = {{.name = "table", .data_types = all_types(), .updated = true},
                  {.name = "indices", .data_types = index_types()},
                  {.name = "rows", .data_types = all_types()}},
       .outputs = {{.name = "updated_table", .same_as_input = 0}}});
}

}  // namespace atb::ops
