#pragma once

#include <string>

namespace atb::test {

/// The path of one of the libraries in tests/plugin_libraries or examples/plugins.
inline std::string library(const std::string& name) {
  return std::string(ATB_TEST_PLUGINS) + "/lib" + name + ".so";
}

}  // namespace atb::test
