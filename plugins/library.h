// Opening one plugin library, and registering its operators.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

namespace atb::plugins {

/// Returns its types. If it throws, with the path and the cause, the registry is as it was.
std::vector<std::string> load_library(const std::filesystem::path& path);

}  // namespace atb::plugins
