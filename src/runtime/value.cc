#include "runtime/value.h"

#include "core/fail.h"

namespace atb::runtime {

Value Value::view(const Dims& new_shape, const Dims& new_strides, std::int64_t offset) const {
  Value result = *this;
  result.shape = new_shape;
  result.strides = new_strides;
  result.known = nullptr;
  // An empty view may start past the end, or lie in a tensor that has no memory at all.
  if (result.size() > 0) result.offset_bytes += offset * core::element_bytes(dtype);
  return result;
}

Value Value::broadcast_to(const Dims& to) const {
  return present() ? view(to, core::broadcast_strides(shape, strides, to)) : *this;
}

Value value_of(const Tensor& tensor, std::string_view name) {
  return {.dtype = tensor.dtype(),
          .layout = tensor.layout(),
          .shape = tensor.shape(),
          .strides = tensor.strides(),
          .name = name};
}

Value value_of(const TensorDesc& desc, std::string_view name) {
  return {.dtype = desc.dtype,
          .shape = desc.shape,
          .strides = core::contiguous_strides(desc.shape),
          .name = name};
}

std::string describe(const Value& value) {
  return core::cat(core::quote(value.name), " ", value.shape);
}

std::vector<std::int64_t> known_integers(const Value& value) {
  if (value.rank() > 1 || (value.dtype != DataType::kI32 && value.dtype != DataType::kI64)) {
    core::refuse(describe(value), " of ", value.dtype, " must be a list of i32 or i64");
  }
  if (value.known == nullptr && value.size() > 0) {
    core::refuse("the values of ", describe(value), " decide shapes, so setup needs its data");
  }
  // Every such list is about axes or outputs. This stops a broadcast one from filling the memory.
  constexpr std::int64_t kMaxLength = 1 << 20;
  if (value.size() > kMaxLength) {
    core::fail(ErrorCode::kLimitExceeded, describe(value),
               " decides shapes, so it may have at most ", kMaxLength, " elements");
  }
  std::vector<std::int64_t> integers;
  for (std::int64_t i = 0; i < value.size(); ++i) {
    const std::int64_t at = core::offset_of(i, value.shape, value.strides);
    integers.push_back(value.dtype == DataType::kI32
                           ? static_cast<const std::int32_t*>(value.known)[at]
                           : static_cast<const std::int64_t*>(value.known)[at]);
  }
  return integers;
}

}  // namespace atb::runtime
