#include <cstring>

#include "ops/axes.h"
#include "ops/builtin.h"
#include "ops/device/indexing.h"
#include "ops/indices.h"
#include "runtime/blocks.h"

namespace atb {
BOOST_DESCRIBE_STRUCT(GatherElementsParam, (), (axis))
}

namespace atb::ops {
namespace {

using runtime::Planes;

template <std::int64_t kBytes>
std::function<void(const Call&)> gather_elements(const Value& x, const Value& picks,
                                                 std::size_t axis) {
  Dims bytes;
  for (std::size_t i = 0; i < x.rank(); ++i) bytes.push_back(i == axis ? 0 : stride_bytes(x, i));
  return [indices = Indices(picks, x, axis), step = stride_bytes(x, axis),
          shape = Planes(picks.shape, 1), from = Planes(bytes, 0),
          to = Planes(core::contiguous_strides(picks.shape), 0)](const Call& call) {
    indices.checked(call.read(1), [&](auto position) {
      for_each_block(call.parallel(), shape, 2, [&](const runtime::Block& block) {
        const std::byte* const corner = call.read(0) + block.offset(shape, from);
        std::byte* const y = call.write();
        const std::int64_t first = block.offset(shape, to);
        for (std::int64_t row = 0; row < block.rows; ++row) {
          for (std::int64_t col = 0; col < block.cols; ++col) {
            const std::int64_t i = first + row * to.row + col;
            std::memcpy(y + i * kBytes,
                        corner + (row * from.row + col * from.col + position(i) * step), kBytes);
          }
        }
      });
    });
  };
}

class GatherElements final : public Builtin<GatherElementsParam> {
 public:
  using Builtin::Builtin;

  std::vector<TensorDesc> infer(Values inputs) const override {
    const Value& x = inputs[0];
    const Value& indices = inputs[1];
    const std::size_t axis = axis_of(x, param().axis);
    if (indices.rank() != x.rank()) {
      refuse("indices is ", describe(indices), ", but needs as many axes as ", describe(x));
    }
    for (std::size_t i = 0; i < x.rank(); ++i) {
      if (i != axis && indices.shape[i] > x.shape[i]) {
        refuse("indices is ", describe(indices), ", but may be larger than ", describe(x),
               " only on axis ", axis);
      }
    }
    return {{x.dtype, indices.shape}};
  }

  void lower(Builder& builder, Values inputs, std::span<Value> outputs) const override {
    const Value& x = inputs[0];
    if (outputs[0].size() == 0) return;
    const std::size_t axis = axis_of(x, param().axis);
    if (builder.on_device()) {
      return device::add_gather_elements(builder, x, inputs[1], axis, outputs[0]);
    }
    const std::size_t bytes = size_of(x.dtype);
    const auto make = bytes == 1   ? gather_elements<1>
                      : bytes == 2 ? gather_elements<2>
                      : bytes == 4 ? gather_elements<4>
                                   : gather_elements<8>;
    builder.add({.kernel = core::cat("gather_elements_", x.dtype),
                 .reads = {x, contiguous_indices(builder, inputs[1])},
                 .writes = {outputs[0]},
                 .run = make(x, inputs[1], axis)});
  }
};

}  // namespace

void register_gather_elements(Registry& registry) {
  add_builtin<GatherElements>(
      registry, {.summary = "Picks single elements along an axis, each by an index of its own.",
                 .inputs = {{.name = "x", .data_types = all_types()},
                            {.name = "indices", .data_types = index_types()}},
                 .outputs = {{.name = "y"}}});
}

}  // namespace atb::ops
