#include "python/bindings/tensors.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>
#include <memory>
#include <string>
#include <utility>

#include "atb/pack_weight.h"
#include "python/bindings/context.h"
#include "python/bindings/gil.h"
#include "python/bindings/operations.h"

namespace atb::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr std::array<std::pair<DataType, Code>, 12> kTypes{{{DataType::kF32, Code::Float},
                                                            {DataType::kF16, Code::Float},
                                                            {DataType::kBf16, Code::Bfloat},
                                                            {DataType::kF64, Code::Float},
                                                            {DataType::kI64, Code::Int},
                                                            {DataType::kI32, Code::Int},
                                                            {DataType::kI16, Code::Int},
                                                            {DataType::kI8, Code::Int},
                                                            {DataType::kU32, Code::UInt},
                                                            {DataType::kU16, Code::UInt},
                                                            {DataType::kU8, Code::UInt},
                                                            {DataType::kBool, Code::Bool}}};

nb::dlpack::dtype dlpack_type(DataType type) {
  const auto* entry = std::ranges::find(kTypes, type, &std::pair<DataType, Code>::first);
  return {static_cast<std::uint8_t>(entry->second), static_cast<std::uint8_t>(8 * size_of(type)),
          1};
}

template <class Predicate>
DataType find_type(const Predicate& matches) {
  for (const auto& [type, code] : kTypes) {
    if (matches(type)) return type;
  }
  std::string names;
  for (const auto& [type, code] : kTypes) names.append(" ").append(to_string(type));
  throw Error(ErrorCode::kUnsupported, "its data type is not one of" + names);
}

[[noreturn]] void refuse_device(int type) {
  throw Error(ErrorCode::kUnsupported,
              type == nb::device::opencl::value
                  ? "it lies in another library's OpenCL memory, which atb cannot share; move it "
                    "to the CPU, and from there with Context.to_device"
                  : "it is in neither host nor CUDA memory; move it to the CPU");
}

Device import_device(int type, int index) {
  if (type == nb::device::cuda::value) return {DeviceType::kCuda, index};
  if (type != nb::device::cpu::value && type != nb::device::cuda_host::value) refuse_device(type);
  return {};
}

int dlpack_type(DeviceType type) {
  if (type == DeviceType::kCuda) return nb::device::cuda::value;
  return type == DeviceType::kOpenCl ? nb::device::opencl::value : nb::device::cpu::value;
}

template <class Array>
Tensor view_of(Array array) {
  const Device device = import_device(array.device_type(), array.device_id());
  const DataType dtype =
      find_type([&](DataType type) { return dlpack_type(type) == array.dtype(); });
  Dims shape;
  TensorOptions options{.device = device, .read_only = Array::ReadOnly};
  for (std::size_t axis = 0; axis < array.ndim(); ++axis) {
    shape.push_back(array.shape_ptr()[axis]);
    options.strides.push_back(array.stride(axis));
  }
  void* data = const_cast<void*>(static_cast<const void*>(array.data()));
  // An ndarray takes the GIL to let go of its array, so any thread may drop the owner.
  options.owner = std::make_shared<Array>(std::move(array));
  return {dtype, shape, data, std::move(options)};
}

[[noreturn]] void refuse_array(nb::handle value, const std::string& reason) {
  throw Error(ErrorCode::kInvalidArgument,
              std::string("cannot read this ") + nb::inst_name(value).c_str() + ": " + reason);
}

// nanobind keeps no reason for a failed import, so ask again for the exporter's own.
[[noreturn]] void explain_refusal(nb::handle value) {
  const std::string type = nb::inst_name(value).c_str();
  if (!nb::hasattr(value, "__dlpack__")) {
    throw Error(ErrorCode::kInvalidArgument,
                "it has type " + type + "; expected an array with __dlpack__, such as NumPy's");
  }
  std::string reason = "its __dlpack__ gives no usable capsule";
  try {
    value.attr("__dlpack__")();
  } catch (const nb::python_error& error) {
    reason = nb::str(error.value()).c_str();
  }
  refuse_array(value, reason);
}

bool is_in_cuda_memory(nb::handle value) {
  try {
    return nb::hasattr(value, "__dlpack_device__") &&
           try_integer(nb::object(value.attr("__dlpack_device__")()[0])) == nb::device::cuda::value;
  } catch (const nb::python_error&) {
    return false;  // Importing it says what is wrong.
  }
}

// nanobind would name no stream.
nb::object capsule_for(nb::handle value, std::int64_t stream) {
  try {
    try {
      return value.attr("__dlpack__")(nb::arg("stream") = stream,
                                      nb::arg("max_version") = nb::make_tuple(1, 0));
    } catch (const nb::python_error& error) {
      if (!error.matches(PyExc_TypeError)) throw;
    }
    return value.attr("__dlpack__")(nb::arg("stream") = stream);  // From before DLPack 1.0.
  } catch (const nb::python_error& error) {
    refuse_array(value, nb::str(error.value()).c_str());
  }
}

Tensor import_array(nb::handle given, std::optional<std::int64_t> stream) {
  const nb::object value =
      stream && is_in_cuda_memory(given) ? capsule_for(given, *stream) : nb::borrow(given);
  if (nb::ndarray<> array; nb::try_cast(value, array, false)) return view_of(std::move(array));
  if (nb::ndarray<nb::ro> array; nb::try_cast(value, array, false)) {
    return view_of(std::move(array));
  }
  explain_refusal(given);
}

template <class... Traits>
nb::object export_as(const Tensor& tensor) {
  std::array<std::size_t, kMaxRank> shape{};
  std::ranges::copy(tensor.shape(), shape.begin());
  auto kept = std::make_unique<std::shared_ptr<const void>>(tensor.owner());
  const nb::capsule owner(kept.get(), [](void* pointer) noexcept {
    delete static_cast<std::shared_ptr<const void>*>(pointer);
  });
  static_cast<void>(kept.release());  // The capsule has it now.
  return nb::ndarray<Traits...>(tensor.data(), tensor.rank(), shape.data(), owner,
                                tensor.strides().begin(), dlpack_type(tensor.dtype()),
                                dlpack_type(tensor.device().type), tensor.device().index)
      .cast();
}

template <class Framework>
nb::object export_array(const Tensor& tensor) {
  return tensor.read_only() ? export_as<Framework, nb::ro>(tensor) : export_as<Framework>(tensor);
}

Tensor zeros(nb::handle dtype, nb::handle shape) {
  return Tensor::zeros(to_data_type(dtype), to_integers(shape, "shape"));
}

Layout to_packed_layout(nb::handle value) {
  const std::string name = to_text(value, "layout");
  std::string names;
  for (auto i = static_cast<int>(Layout::kPacked); i <= static_cast<int>(Layout::kInt4Group128);
       ++i) {
    const std::string_view each = to_string(static_cast<Layout>(i));
    if (each == name) return static_cast<Layout>(i);
    names.append(" ").append(each);
  }
  throw Error(ErrorCode::kInvalidArgument,
              "layout is " + repr_of(name) + ", which is not one of" + names);
}

nb::object export_capsule(const Tensor& tensor, const nb::kwargs& options) {
  if (tensor.layout() != Layout::kStrided) {
    throw nb::buffer_error("DLPack cannot describe a packed tensor");
  }
  if (tensor.device().type == DeviceType::kOpenCl) {
    throw nb::buffer_error("OpenCL memory is not exchanged through DLPack; use Context.to_host");
  }
  if (tensor.device().type == DeviceType::kCuda) {
    const nb::object stream = options.attr("get")("stream");
    // With -1 the consumer sees to the order itself.
    if (try_integer(stream) != -1) PyContext::wait_for_others(tensor.device(), to_stream(stream));
  }
  return export_array<nb::array_api>(tensor).attr("__dlpack__")(**options);
}

nb::str describe(const Tensor& tensor) {
  return to_str(
      "<atb.Tensor " + std::string(to_string(tensor.dtype())) + " " + to_string(tensor.shape()) +
      (tensor.layout() != Layout::kStrided ? " " + std::string(to_string(tensor.layout())) : "") +
      (tensor.device() != Device() ? " on " + to_string(tensor.device()) : "") + ">");
}

}  // namespace

Tensor to_tensor(nb::handle value, std::string_view what, std::optional<std::size_t> index,
                 std::optional<std::int64_t> stream) {
  if (value.is_none()) return {};
  if (nb::isinstance<Tensor>(value)) return to_instance<Tensor>(value, what, "a whole Tensor");
  try {
    return import_array(value, stream);
  } catch (const Error& error) {
    throw Error(error.code(), std::string(what) + (index ? " " + std::to_string(*index) : "") +
                                  ": " + error.what());
  }
}

Tensor to_present_tensor(nb::handle value, std::string_view what,
                         std::optional<std::int64_t> stream) {
  if (value.is_none()) refuse_type(value, what, "an array");
  return to_tensor(value, what, {}, stream);
}

DataType to_data_type(nb::handle value) {
  const std::string name = to_text(value, "dtype");
  try {
    return find_type([&](DataType type) { return to_string(type) == name; });
  } catch (const Error& error) {
    throw Error(error.code(), "a tensor of " + repr_of(name) + ": " + error.what());
  }
}

nb::object from_tensor(const Tensor& tensor) {
  if (tensor.dtype() == DataType::kBf16 || tensor.layout() != Layout::kStrided ||
      tensor.device() != Device()) {
    return nb::cast(tensor, nb::rv_policy::copy);
  }
  return export_array<nb::numpy>(tensor);
}

void bind_tensors(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor", "A view of memory that NumPy may be unable to hold.")
      .def(
          "__init__",
          [](Tensor* self, nb::handle array, nb::handle stream) {
            new (self) Tensor(to_present_tensor(array, "the array", to_stream(stream)));
          },
          any_arg("array"), nb::kw_only(), any_arg("stream") = nb::none(),
          "Views anything with __dlpack__. CUDA memory is made ready on `stream`.")
      .def_static("zeros", &zeros, any_arg("dtype"), any_arg("shape"))
      .def_prop_ro("dtype", [](const Tensor& self) { return to_str(to_string(self.dtype())); })
      .def_prop_ro("shape", [](const Tensor& self) { return to_tuple(self.shape()); })
      .def_prop_ro("packed", [](const Tensor& self) { return self.layout() != Layout::kStrided; })
      .def_prop_ro("layout", [](const Tensor& self) { return to_str(to_string(self.layout())); })
      .def_prop_ro("device", [](const Tensor& self) { return to_str(to_string(self.device())); })
      .def("__dlpack__", &export_capsule)
      .def("__dlpack_device__",
           [](const Tensor& self) {
             return nb::make_tuple(dlpack_type(self.device().type), self.device().index);
           })
      .def("__repr__", &describe);

  module.def(
      "pack_weight",
      [](nb::handle weight, nb::handle layout, nb::handle context) {
        const Tensor dense = to_present_tensor(weight, "the weight");
        const Layout to = to_packed_layout(layout);
        const Context threads = to_context(context);
        const WithoutGil unlocked;
        return pack_weight(dense, to, threads);
      },
      any_arg("weight"), any_arg("layout") = "packed", nb::kw_only(),
      any_arg("context") = nb::none(),
      "Copies a weight [N, K] into a layout that GEMM kernels read: 'packed' keeps its values, and "
      "'int8', 'int8_group32' or 'int4_group32' (also 64 or 128) quantise them.");
}

}  // namespace atb::python
