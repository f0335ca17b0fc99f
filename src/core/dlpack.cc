#include "atb/dlpack.h"

#include <dlpack/dlpack.h>

#include <algorithm>
#include <array>

#include "core/fail.h"

namespace atb {
namespace {

constexpr std::uint8_t kBoolCode = 6;  // kDLBool, which came with DLPack 0.8.

constexpr auto kTypeCodes = std::to_array<std::pair<DataType, std::uint8_t>>({
    {DataType::kBool, kBoolCode},
    {DataType::kU8, kDLUInt},
    {DataType::kI8, kDLInt},
    {DataType::kU16, kDLUInt},
    {DataType::kI16, kDLInt},
    {DataType::kU32, kDLUInt},
    {DataType::kI32, kDLInt},
    {DataType::kI64, kDLInt},
    {DataType::kF16, kDLFloat},
    {DataType::kBf16, kDLBfloat},
    {DataType::kF32, kDLFloat},
    {DataType::kF64, kDLFloat},
});

constexpr auto kDeviceCodes = std::to_array<std::pair<DeviceType, DLDeviceType>>({
    {DeviceType::kCpu, kDLCPU},
    {DeviceType::kCpu, kDLCUDAHost},
    {DeviceType::kOpenCl, kDLOpenCL},
    {DeviceType::kCuda, kDLCUDA},
});

DataType import_type(DLDataType found) {
  for (const auto& [type, code] : kTypeCodes) {
    if (code == found.code && size_of(type) * 8 == found.bits && found.lanes == 1) return type;
  }
  core::fail(ErrorCode::kUnsupported, "atb has no data type for DLPack's code ", found.code,
             " with ", found.bits, " bits and ", found.lanes, " lanes");
}

Device import_device(DLDevice found) {
  for (const auto& [type, code] : kDeviceCodes) {
    if (code == found.device_type) return {type, type == DeviceType::kCpu ? 0 : found.device_id};
  }
  core::fail(ErrorCode::kUnsupported, "atb does not know DLPack's device type ",
             static_cast<int>(found.device_type));
}

template <class Table, class Key>
auto code_of(const Table& table, Key key) {
  return std::find_if(table.begin(), table.end(), [&](auto row) { return row.first == key; })
      ->second;
}

/// What an exported tensor's pointers point into.
struct Exported {
  Tensor tensor;
  Dims shape;
  Dims strides;
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): to_dlpack sets the device.
  DLManagedTensor managed{};
};

}  // namespace

Tensor from_dlpack(DLManagedTensor* managed) {
  if (managed == nullptr) core::refuse("from_dlpack needs a tensor, but got a null pointer");
  const DLTensor& from = managed->dl_tensor;
  if (from.ndim < 0 || (from.ndim > 0 && from.shape == nullptr)) {
    core::refuse("the DLPack tensor has rank ", from.ndim, " and no shape");
  }
  const auto rank = static_cast<std::size_t>(from.ndim);
  // The guard is armed last, so that a refusal leaves `managed` with the caller.
  using Guard = std::unique_ptr<DLManagedTensor, void (*)(DLManagedTensor*)>;
  const auto guard = std::make_shared<Guard>(nullptr, managed->deleter);
  Tensor tensor(import_type(from.dtype), Dims(std::span<const std::int64_t>(from.shape, rank)),
                from.data == nullptr ? nullptr : static_cast<char*>(from.data) + from.byte_offset,
                {.strides = Dims(std::span<const std::int64_t>(from.strides,
                                                               from.strides == nullptr ? 0 : rank)),
                 .owner = guard,
                 .device = import_device(from.device)});
  if (managed->deleter != nullptr) guard->reset(managed);
  return tensor;
}

DLManagedTensor* to_dlpack(const Tensor& tensor) {
  if (!tensor.defined()) core::refuse("DLPack cannot describe an absent tensor");
  if (tensor.layout() != Layout::kStrided) {
    core::fail(ErrorCode::kUnsupported, "DLPack cannot describe a packed weight");
  }
  auto* const exported = new Exported{tensor, tensor.shape(), tensor.strides()};
  DLTensor& to = exported->managed.dl_tensor;
  to.data = tensor.data();
  to.device = {code_of(kDeviceCodes, tensor.device().type), tensor.device().index};
  to.ndim = static_cast<int>(tensor.rank());
  to.dtype = {code_of(kTypeCodes, tensor.dtype()),
              static_cast<std::uint8_t>(size_of(tensor.dtype()) * 8), 1};
  to.shape = exported->shape.begin();
  to.strides = exported->strides.begin();
  exported->managed.manager_ctx = exported;
  exported->managed.deleter = [](DLManagedTensor* self) {
    delete static_cast<Exported*>(self->manager_ctx);
  };
  return &exported->managed;
}

}  // namespace atb
