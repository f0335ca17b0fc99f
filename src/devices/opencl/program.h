// From OpenCL C to a kernel, through the cache of binaries.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>

#include "core/device.h"
#include "core/float_mode.h"
#include "devices/binary_cache.h"
#include "devices/opencl/api.h"

namespace atb::devices::opencl {

struct Kernel final : core::DeviceKernel {
  Owned<cl_kernel, &Api::release_kernel> handle;
  /// Arguments are state of the kernel, so this is held from setting them until it is enqueued.
  mutable std::mutex mutex;
};

class Compiler {
 public:
  Compiler(cl_device_id id, std::string name, const core::DeviceTraits& traits)
      : id_(id), name_(std::move(name)) {
    if ((info_of<cl_device_fp_config>(id, CL_DEVICE_SINGLE_FP_CONFIG) &
         CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT) != 0) {
      options_ += " -cl-fp32-correctly-rounded-divide-sqrt";
    }
    key_ = core::cat(traits.name, "\n", traits.version, "\n", options_, "\n");
  }

  std::shared_ptr<const Kernel> build(cl_context context, const std::string& source) const {
    const core::DefaultFloatMode mode;
    const std::string key = key_ + source;
    Program program = from_cache(context, key);
    if (!program) {
      program = from_source(context, source);
      store(key, program.get());
    }
    auto kernel = std::make_shared<Kernel>();
    cl_int status = CL_SUCCESS;
    kernel->handle.reset(api().create_kernel(program.get(), core::kKernelEntry, &status));
    check(status, name_, "build a kernel");
    return kernel;
  }

 private:
  using Program = Owned<cl_program, &Api::release_program>;

  cl_int compile(cl_program program) const {
    return api().build_program(program, 1, &id_, options_.c_str(), nullptr, nullptr);
  }

  /// Null if there is none that the driver accepts.
  Program from_cache(cl_context context, const std::string& key) const {
    const std::optional<std::string> binary = load_binary(key);
    if (!binary) return nullptr;
    const std::size_t size = binary->size();
    const auto* bytes = reinterpret_cast<const unsigned char*>(binary->data());
    Program program(api().program_from_binary(context, 1, &id_, &size, &bytes, nullptr, nullptr));
    if (!program || compile(program.get()) != CL_SUCCESS) return nullptr;
    return program;
  }

  Program from_source(cl_context context, const std::string& source) const {
    const char* text = source.c_str();
    cl_int status = CL_SUCCESS;
    Program program(api().program_from_source(context, 1, &text, nullptr, &status));
    if (status == CL_SUCCESS) status = compile(program.get());
    if (status == CL_BUILD_PROGRAM_FAILURE) {
      constexpr std::size_t kMostShown = 2000;
      const std::string log =
          text_of(api().get_build_info, program.get(), id_, CL_PROGRAM_BUILD_LOG);
      core::fail(ErrorCode::kUnsupported, name_, ": the OpenCL compiler failed:\n",
                 log.substr(0, kMostShown));
    }
    check(status, name_, "build a kernel");
    return program;
  }

  static void store(const std::string& key, cl_program program) {
    std::size_t size = 0;
    api().get_program_info(program, CL_PROGRAM_BINARY_SIZES, sizeof(size), &size, nullptr);
    std::string binary(size, '\0');
    char* bytes = binary.data();
    if (size > 0 && api().get_program_info(program, CL_PROGRAM_BINARIES, sizeof(bytes),
                                           static_cast<void*>(&bytes), nullptr) == CL_SUCCESS) {
      store_binary(key, binary);
    }
  }

  cl_device_id id_;
  std::string name_;
  /// Without -w, some drivers print a count of warnings.
  std::string options_ = "-cl-std=CL1.2 -w";
  std::string key_;
};

}  // namespace atb::devices::opencl
