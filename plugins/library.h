// Opening one plugin library, and registering its operators.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "runtime/operator.h"

namespace atb::plugins {

/// Returns its types. If it throws, with the path and the cause, the registry is as it was.
std::vector<std::string> load_library(const std::filesystem::path& path);

/// An instance of a library's first operator, which is not registered and keeps the library open.
/// `params` are checked, and the messages use `type` as its name.
std::shared_ptr<const runtime::Operator> open_operator(const std::filesystem::path& path,
                                                       const std::string& type,
                                                       const Params& params);

/// Throws unless a plugin may register an operator under this name.
void check_type(const std::string& type);

}  // namespace atb::plugins
