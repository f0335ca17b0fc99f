#include "atb/tensor.h"

#include <cstring>

#include "core/fail.h"
#include "core/memory.h"
#include "core/shapes.h"

namespace atb {

std::string to_string(Device device) {
  if (device.type == DeviceType::kCpu) return "cpu";
  return core::cat(device.type == DeviceType::kCuda ? "cuda:" : "opencl:", device.index);
}

Tensor::Tensor(DataType dtype, const Dims& shape, void* data, TensorOptions options)
    : dtype_(dtype), data_(data), shape_(shape), options_(std::move(options)) {
  core::checked_bytes(dtype, shape, layout());
  size_ = core::element_count(shape);
  if (size_ > 0 && reinterpret_cast<std::uintptr_t>(data) % size_of(dtype) != 0) {
    core::refuse("the data of a tensor of ", dtype, " must be aligned to ", size_of(dtype),
                 " bytes");
  }
  Dims& strides = options_.strides;
  if (layout() != Layout::kStrided) {
    if (!strides.empty()) core::refuse("a packed weight has no strides, but got ", strides);
    return;
  }
  if (!strides.empty() && strides.size() != shape.size()) {
    core::refuse("shape ", shape, " needs ", shape.size(), " strides, but got ", strides);
  }
  const Dims dense = core::contiguous_strides(shape);
  if (strides.empty() || size_ == 0) {
    strides = dense;
    return;
  }
  // Frameworks differ in the stride they give an axis of size 1. With one form for it, equal
  // layouts compare equal, and no stride is too large to multiply.
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] == 1) strides[axis] = dense[axis];
  }
  core::byte_range(dtype, shape, strides, layout());
}

Tensor Tensor::empty(DataType dtype, const Dims& shape) {
  const Buffer memory = core::allocate(static_cast<std::size_t>(core::checked_bytes(dtype, shape)));
  return {dtype, shape, memory.data(), {.owner = memory.owner()}};
}

Tensor Tensor::zeros(DataType dtype, const Dims& shape) {
  Tensor tensor = empty(dtype, shape);
  std::memset(tensor.data(), 0, static_cast<std::size_t>(tensor.size()) * size_of(dtype));
  return tensor;
}

Tensor Tensor::empty_for(DataType dtype, const Dims& shape, std::size_t count) {
  if (static_cast<std::size_t>(core::checked_bytes(dtype, shape)) != count * size_of(dtype)) {
    core::refuse("shape ", shape, " needs ", core::element_count(shape), " values, but got ",
                 count);
  }
  return empty(dtype, shape);
}

bool Tensor::is_contiguous() const noexcept {
  return layout() == Layout::kStrided && core::is_contiguous(shape_, strides());
}

void Tensor::expect_type(DataType type) const {
  if (type != dtype_) core::refuse("a tensor of ", dtype_, " cannot be read as ", type);
}

void Tensor::expect_contiguous() const {
  if (!is_contiguous() || device().type != DeviceType::kCpu || (data_ == nullptr && size_ > 0)) {
    core::refuse("values() needs a contiguous tensor with data on the CPU, but this one has shape ",
                 shape_, " and strides ", strides());
  }
}

}  // namespace atb
