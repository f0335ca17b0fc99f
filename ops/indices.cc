#include "ops/indices.h"

#include "core/fail.h"
#include "runtime/copy_steps.h"

namespace atb::ops {

runtime::Value contiguous_indices(runtime::Builder& builder, const runtime::Value& indices) {
  return runtime::contiguous(builder, indices, "indices are read without gaps");
}

void refuse_index(const runtime::Value& indices, std::int64_t i, std::int64_t index,
                  const runtime::Value& table, std::size_t axis) {
  Dims position = indices.shape;
  for (std::size_t each = position.size(); each-- > 0; i /= indices.shape[each]) {
    position[each] = i % indices.shape[each];
  }
  const std::int64_t size = table.shape[axis];
  core::fail(ErrorCode::kOutOfRange, describe(indices), " holds ", index, " at position ", position,
             ", but axis ", axis, " of ", describe(table),
             size == 0 ? " is empty, so no index is valid"
                       : core::cat(" takes indices from ", -size, " to ", size - 1));
}

}  // namespace atb::ops
