// A driver's library, loaded at run time so that a program starts without it.
#pragma once

#include <dlfcn.h>

#include <span>
#include <string>

#include "core/fail.h"
#include "core/float_mode.h"

namespace atb::devices {

/// It is never unloaded, since drivers leave threads and exit handlers behind.
class SharedLibrary {
 public:
  /// The first of these names or paths that loads. Throws kNotFound with the first one's reason.
  explicit SharedLibrary(std::span<const std::string> names) {
    // A library built with -ffast-math changes the mode of the thread that loads it.
    const core::DefaultFloatMode mode;
    std::string reason;
    for (const std::string& name : names) {
      name_ = name;
      handle_ = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
      if (handle_ != nullptr) return;
      const char* const why = dlerror();
      if (reason.empty()) reason = core::cat(name, " could not be loaded: ", why ? why : "");
    }
    core::fail(ErrorCode::kNotFound, reason);
  }
  explicit SharedLibrary(const std::string& name) : SharedLibrary(std::span(&name, 1)) {}

  /// Throws kNotFound if the library lacks it.
  template <class Function>
  Function* function(const char* symbol) const {
    void* const found = dlsym(handle_, symbol);
    if (found == nullptr) {
      core::fail(ErrorCode::kNotFound, name_, " is too old: it has no function ", symbol);
    }
    return reinterpret_cast<Function*>(found);
  }

 private:
  std::string name_;
  void* handle_ = nullptr;
};

}  // namespace atb::devices
