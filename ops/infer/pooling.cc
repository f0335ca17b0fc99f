#include <algorithm>

#include "core/shapes.h"
#include "kernels/reduce.h"
#include "ops/builtin.h"
#include "ops/device/reduce.h"
#include "ops/line_walk.h"
#include "ops/sequences.h"
#include "runtime/copy_steps.h"

namespace atb {
BOOST_DESCRIBE_ENUM(PoolingMode, kMean, kFirst, kLast, kMax)
BOOST_DESCRIBE_STRUCT(PoolingParam, (), (mode))
}  // namespace atb

namespace atb::ops {
namespace {

/// Threads share out the columns of a sequence in runs of this many.
constexpr std::int64_t kColumns = 256;

/// Pools some columns of one sequence, whose rows start at x.
void pool(PoolingMode mode, const kernels::ReduceKernels& table, const kernels::Lines& lines,
          const float* x, float* y) {
  switch (mode) {
    case PoolingMode::kMean:
      table.sum(lines, x, y, static_cast<float>(lines.length));
      break;
    case PoolingMode::kMax:
      table.max(lines, x, y, 1);
      break;
    case PoolingMode::kFirst:
      std::copy_n(x, lines.count, y);
      break;
    case PoolingMode::kLast:
      std::copy_n(x + (lines.length - 1) * lines.x_stride, lines.count, y);
      break;
  }
}

class Pooling final : public Builtin<PoolingParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const Value& x = inputs[0];
    if (x.rank() != 2) refuse("input is ", describe(x), ", but needs [tokens, hidden]");
    return {{x.dtype, {sequence_count(inputs[1]), x.shape[1]}}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& y = outputs[0];
    if (y.size() == 0) return;
    const PoolingMode mode = param().mode;
    const auto mode_name = std::get<std::string>(Field<PoolingMode>::get(mode));
    const Value offsets = contiguous(builder, inputs[1], "offsets are read without gaps");
    if (builder.on_device()) {
      return device::add_pooling(builder, mode, mode_name, inputs[0], offsets, y);
    }
    Value x = as_f32(builder, inputs[0]);
    const std::int64_t tokens = x.shape[0];
    const std::int64_t count = y.shape[0];
    const std::int64_t hidden = y.shape[1];
    if (hidden > 1 && x.strides[1] != 1) x = runtime::contiguous(builder, x, "its rows have gaps");
    const Value target = runtime::f32_target(builder, y);

    const bool reads_all = mode == PoolingMode::kMean || mode == PoolingMode::kMax;
    const std::int64_t runs = core::ceil_div(hidden, kColumns);
    const std::int64_t cost = hidden / runs * (reads_all ? tokens / count : 1);
    const auto run = [=, stride = x.strides[0], name = inputs[1].name,
                      &table = kernels::reduce_kernels(builder.isa())](const Call& call) {
      const Sequences sequences(call.read<std::int32_t>(1), count, tokens, name);
      call.parallel().ranges(count * runs, cost, [&](std::int64_t begin, std::int64_t end) {
        for (std::int64_t i = begin; i < end; ++i) {
          const std::int64_t s = i / runs;
          const std::int64_t first = i % runs * kColumns;
          const kernels::Lines lines{.columns = true,
                                     .count = std::min(kColumns, hidden - first),
                                     .length = sequences.length(s),
                                     .x_stride = stride};
          float* to = call.write<float>() + s * hidden + first;
          if (lines.length == 0) {
            std::fill_n(to, lines.count, 0.0F);
          } else {
            pool(mode, table, lines, call.read<float>(0) + sequences.begin(s) * stride + first, to);
          }
        }
      });
    };
    builder.add({.kernel = builder.kernel_name(core::cat("pool_", mode_name, "_f32")),
                 .reads = {x, offsets},
                 .writes = {target},
                 .run = run});
    runtime::store_f32_target(builder, target, y);
  }
};

}  // namespace

void register_pooling(Registry& registry) {
  add_builtin<Pooling>(
      registry,
      {.summary = "Reduces each sequence to one row: its mean, first row, last row or maximum.",
       .inputs = {{.name = "x", .data_types = float_types()},
                  {.name = "offsets", .data_types = {DataType::kI32}, .optional = true}},
       .outputs = {{.name = "y"}}});
}

}  // namespace atb::ops
