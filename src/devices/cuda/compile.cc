// From CUDA source to machine code. A cubin, unlike PTX, loads on a driver older than NVRTC.
#ifdef ATB_CUDA
#include <algorithm>
#include <array>
#include <utility>

#include "core/fail.h"
#include "core/float_mode.h"
#include "devices/binary_cache.h"
#include "devices/cuda/gpu.h"

namespace atb::devices::cuda {
namespace {

constexpr std::size_t kMaxLogBytes = 2000;

std::string log_of(const Nvrtc& nvrtc, nvrtcProgram program) {
  std::size_t size = 0;
  if (nvrtc.log_size(program, &size) != NVRTC_SUCCESS || size == 0) return {};
  std::string log(size, '\0');
  if (nvrtc.log(program, log.data()) != NVRTC_SUCCESS) return {};
  return log.substr(0, std::min(size - 1, kMaxLogBytes));
}

}  // namespace

std::string compile(const Nvrtc& nvrtc, const std::string& source, int architecture) {
  int major = 0;
  int minor = 0;
  nvrtc.version(&major, &minor);
  const std::string who = core::cat("NVRTC ", major, ".", minor);
  const std::string target = core::cat("--gpu-architecture=sm_", architecture);
  // Subnormals, division and square roots follow IEEE 754 by default.
  const std::array options{target.c_str(), "--fmad=false", "--std=c++17", "--disable-warnings"};
  std::string key = who;
  for (const char* option : options) key += core::cat(" ", option);
  key += "\n" + source;
  if (std::optional<std::string> cached = load_binary(key)) return std::move(*cached);

  const core::DefaultFloatMode mode;  // The compiler folds constants on this thread.
  nvrtcProgram program = nullptr;
  const auto check = [&](nvrtcResult result) {
    if (result == NVRTC_SUCCESS) return;
    core::fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? ErrorCode::kOutOfMemory : ErrorCode::kInternal,
               who, " could not build a kernel for sm_", architecture, " (",
               nvrtc.error_text(result), "): ", program != nullptr ? log_of(nvrtc, program) : "");
  };
  check(nvrtc.create(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtc.destroy)> owner(&program, nvrtc.destroy);
  check(nvrtc.compile(program, options.size(), options.data()));
  std::size_t size = 0;
  check(nvrtc.cubin_size(program, &size));
  std::string cubin(size, '\0');
  check(nvrtc.cubin(program, cubin.data()));
  store_binary(key, cubin);
  return cubin;
}

}  // namespace atb::devices::cuda
#endif
