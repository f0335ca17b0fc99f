#include "ops/indices.h"

#include "core/fail.h"
#include "runtime/copy_steps.h"

namespace atb::ops {

runtime::Value contiguous_indices(runtime::Builder& builder, const runtime::Value& indices) {
  return runtime::contiguous(builder, indices, "indices are read without gaps");
}

void Indices::fail(std::int64_t index, std::int64_t i) const {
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

}  // namespace atb::ops
