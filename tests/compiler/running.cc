#include "tests/compiler/running.h"

#include <cstdlib>

#include "tests/support/checked_run.h"

namespace atb::test {
namespace {

// The tests keep out of the user's cache, and use the compiler for their own target.
const Setting kCache("ATB_CACHE_DIR", ATB_TEST_CACHE);
const Setting kCompiler("ATB_CC", ATB_TEST_CC);

}  // namespace

const Context& usual_context() {
  static const Context kContext({.threads = 2});
  return kContext;
}

testing::AssertionResult always_gives(const dsl::Kernel& kernel, const std::vector<Tensor>& inputs,
                                      const std::vector<Tensor>& expected, bool compiled) {
  const auto judge = [&](std::string_view way, const std::function<std::vector<Tensor>()>& run) {
    try {
      testing::AssertionResult result = same_bits(run(), expected);
      return result ? result : result << "\nwhen " << way << ":\n" << listing(kernel);
    } catch (const Error& error) {
      return testing::AssertionFailure() << error.what() << "\nwhen " << way << ":\n"
                                         << listing(kernel);
    }
  };
  const Context& context = usual_context();
  testing::AssertionResult result =
      judge("checked", [&] { return kernel.checked()->run(inputs, context); });
  if (result) result = judge("interpreted", [&] { return checked_run(kernel, inputs, context); });
  if (!result || !compiled) return result;
  return judge("compiled", [&] { return checked_run(*kernel.compile(context), inputs, context); });
}

std::string listing(const dsl::Kernel& kernel, std::string_view pass) {
  for (const auto& [name, text] : kernel.listings()) {
    if (name == pass) return text;
  }
  ADD_FAILURE() << "there is no pass " << pass;
  return "";
}

std::size_t occurrences(std::string_view text, std::string_view part) {
  std::size_t count = 0;
  for (auto at = text.find(part); at != std::string_view::npos; at = text.find(part, at + 1))
    ++count;
  return count;
}

Setting::Setting(const char* name, const std::string& value) : name_(name) {
  if (const char* const before = std::getenv(name)) before_ = before;
  setenv(name, value.c_str(), 1);
}

Setting::~Setting() {
  if (before_) {
    setenv(name_, before_->c_str(), 1);
  } else {
    unsetenv(name_);
  }
}

}  // namespace atb::test
