#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "atb/data_type.h"
#include "atb/dims.h"
#include "atb/export.h"

namespace atb {

enum class DeviceType : std::uint8_t { kCpu, kOpenCl, kCuda };

struct Device {
  DeviceType type = DeviceType::kCpu;
  std::int32_t index = 0;

  friend bool operator==(const Device&, const Device&) = default;
};

/// "cpu", "opencl:0", "cuda:1"
ATB_API std::string to_string(Device device);

/// All but the first are packed: they are made by pack_weight, and have a shape but no strides.
enum class Layout : std::uint8_t {
  kStrided,  ///< Element (i, j, ...) lies at data + i·strides[0] + j·strides[1] + ...
  kPacked,   ///< The same elements, in the order that GEMM kernels read.
  // The rest are quantised. Such a weight [N, K] has the type f32, and each element is a small
  // integer times a scale. A GEMM quantises its other operand on the fly to match.
  kInt8,         ///< A scale for each row, and 6 to 8 bits in use. The fastest; for encoders.
  kInt8Group32,  ///< A scale for each 32 elements of a row. The most precise.
  kInt8Group64,
  kInt8Group128,
  kInt4Group32,
  kInt4Group64,
  kInt4Group128,
};

/// "strided", "packed", "int8", "int4_group32", ...
ATB_API std::string_view to_string(Layout layout);

/// A tensor's type and shape.
struct TensorDesc {
  DataType dtype = DataType::kNone;
  Dims shape{};

  friend bool operator==(const TensorDesc&, const TensorDesc&) = default;
};

/// Everything about a view of memory but its address.
struct TensorOptions {
  /// In elements; zero and negative strides are fine. Empty means row-major without gaps.
  Dims strides{};
  /// Kept alive as long as the tensor or a copy of it. Without one, the caller keeps the memory.
  std::shared_ptr<const void> owner{};
  Device device{};
  Layout layout = Layout::kStrided;
  /// A read-only tensor is refused as an output or an updated input.
  bool read_only = false;
};

/// A view of memory. Copies are cheap and share the elements.
class ATB_API Tensor {
 public:
  /// An absent tensor, which stands for an optional input that is not given.
  Tensor() = default;

  /// Views `data`, which must be aligned to the element size. `data` may be null in a tensor that
  /// is only passed to infer_shapes, validate or setup.
  Tensor(DataType dtype, const Dims& shape, void* data, TensorOptions options = {});

  /// Views an array of a C++ type; read-only if T is const.
  template <class T>
    requires(kDataTypeOf<std::remove_const_t<T>> != DataType::kNone)
  Tensor(T* data, const Dims& shape)
      : Tensor(kDataTypeOf<std::remove_const_t<T>>, shape,
               const_cast<std::remove_const_t<T>*>(data), {.read_only = std::is_const_v<T>}) {}

  /// Allocates on the CPU, leaving the elements unset.
  static Tensor empty(DataType dtype, const Dims& shape);
  static Tensor zeros(DataType dtype, const Dims& shape);

  /// Allocates on the CPU and copies `values`, which must have as many elements as `shape`.
  template <class T>
  static Tensor from(const std::vector<T>& values, const Dims& shape) {
    Tensor tensor = empty_for(kDataTypeOf<T>, shape, values.size());
    T* to = tensor.data<T>();
    for (const T value : values) *to++ = value;
    return tensor;
  }
  template <class T>
  static Tensor from(const std::vector<T>& values) {
    return from(values, {static_cast<std::int64_t>(values.size())});
  }

  /// False for an absent tensor.
  bool defined() const noexcept { return dtype_ != DataType::kNone; }
  DataType dtype() const noexcept { return dtype_; }
  const Dims& shape() const noexcept { return shape_; }
  const Dims& strides() const noexcept { return options_.strides; }
  std::size_t rank() const noexcept { return shape_.size(); }
  /// The number of elements.
  std::int64_t size() const noexcept { return size_; }
  Device device() const noexcept { return options_.device; }
  Layout layout() const noexcept { return options_.layout; }
  bool read_only() const noexcept { return options_.read_only; }
  const std::shared_ptr<const void>& owner() const noexcept { return options_.owner; }
  /// Strided, row-major and without gaps.
  bool is_contiguous() const noexcept;

  /// The address of element (0, 0, ...).
  void* data() const noexcept { return data_; }
  /// The same; throws unless T is the tensor's type.
  template <class T>
  T* data() const {
    expect_type(kDataTypeOf<std::remove_const_t<T>>);
    return static_cast<T*>(data_);
  }
  /// The elements of a contiguous CPU tensor of type T; throws for any other.
  template <class T>
  std::span<T> values() const {
    expect_contiguous();
    return {data<T>(), static_cast<std::size_t>(size_)};
  }

 private:
  static Tensor empty_for(DataType dtype, const Dims& shape, std::size_t count);
  void expect_type(DataType type) const;
  void expect_contiguous() const;

  DataType dtype_ = DataType::kNone;
  void* data_ = nullptr;
  std::int64_t size_ = 0;
  Dims shape_;
  TensorOptions options_;
};

/// The inputs and outputs of one call. Optional inputs at the end may be left out.
struct TensorPack {
  std::vector<Tensor> inputs{};
  std::vector<Tensor> outputs{};
};

/// Untyped memory, such as a workspace. Copies share it.
class Buffer {
 public:
  /// What a workspace's address must be a multiple of.
  static constexpr std::size_t kAlignment = 64;

  Buffer() = default;
  /// Views memory from the host program's own allocator.
  Buffer(void* data, std::size_t size, std::shared_ptr<const void> owner = {}, Device device = {})
      : data_(data), size_(size), owner_(std::move(owner)), device_(device) {}

  void* data() const noexcept { return data_; }
  std::size_t size() const noexcept { return size_; }
  const std::shared_ptr<const void>& owner() const noexcept { return owner_; }
  Device device() const noexcept { return device_; }

 private:
  void* data_ = nullptr;
  std::size_t size_ = 0;
  std::shared_ptr<const void> owner_;
  Device device_;
};

}  // namespace atb
