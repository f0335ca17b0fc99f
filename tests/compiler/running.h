// The ways that a kernel runs, which must all agree.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "atb/kernel_builder.h"
#include "tests/compiler/samples.h"
#include "tests/support/checks.h"

namespace atb::test {

/// Two threads.
const Context& usual_context();

/// The interpreter, the checked mode and, if asked, compiled C each give exactly `expected`.
testing::AssertionResult always_gives(const dsl::Kernel& kernel, const std::vector<Tensor>& inputs,
                                      const std::vector<Tensor>& expected, bool compiled = true);

/// The loops after this pass.
std::string listing(const dsl::Kernel& kernel, std::string_view pass = "insert_barriers");

std::size_t occurrences(std::string_view text, std::string_view part);

inline Tensor floats(const Dims& shape, const Doubles& values) {
  return from_doubles(DataType::kF32, shape, values);
}

/// Sets a variable of the environment while it lives.
class Setting {
 public:
  Setting(const char* name, const std::string& value);
  Setting(const Setting&) = delete;
  Setting& operator=(const Setting&) = delete;
  ~Setting();

 private:
  const char* name_;
  std::optional<std::string> before_;
};

}  // namespace atb::test
