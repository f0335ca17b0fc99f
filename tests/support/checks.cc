#include "tests/support/checks.h"

#include <cmath>
#include <cstddef>

namespace atb {

void PrintTo(const Dims& dims, std::ostream* out) { *out << to_string(dims); }
void PrintTo(DataType type, std::ostream* out) { *out << to_string(type); }
void PrintTo(const TensorDesc& desc, std::ostream* out) {
  *out << to_string(desc.dtype) << ' ' << to_string(desc.shape);
}

}  // namespace atb

namespace atb::test {
namespace {

using testing::AssertionFailure;
using testing::AssertionResult;
using testing::AssertionSuccess;

/// Fails at the first i for which agree(i) is false.
template <class T, class Agree>
AssertionResult compare(const Dims& shape, const std::vector<T>& actual,
                        const std::vector<T>& expected, const Agree& agree) {
  if (actual.size() != expected.size()) {
    return AssertionFailure() << "shape " << to_string(shape) << " does not have "
                              << expected.size() << " elements";
  }
  std::size_t wrong = 0;
  std::size_t first = 0;
  for (std::size_t i = 0; i < actual.size(); ++i) {
    if (!agree(i) && wrong++ == 0) first = i;
  }
  if (wrong == 0) return AssertionSuccess();
  return AssertionFailure() << wrong << " elements of " << to_string(shape) << " differ; number "
                            << first << " is " << actual[first] << ", not " << expected[first];
}

}  // namespace

AssertionResult same_bits(const Tensor& actual, const Tensor& expected) {
  if (actual.dtype() != expected.dtype() || actual.shape() != expected.shape()) {
    return AssertionFailure() << "got " << to_string(actual.dtype()) << ' '
                              << to_string(actual.shape()) << ", not "
                              << to_string(expected.dtype()) << ' ' << to_string(expected.shape());
  }
  if (!is_real(actual.dtype())) {
    const Integers a = to_integers(actual);
    const Integers b = to_integers(expected);
    return compare(actual.shape(), a, b, [&](std::size_t i) { return a[i] == b[i]; });
  }
  const Doubles a = to_doubles(actual);
  const Doubles b = to_doubles(expected);
  return compare(actual.shape(), a, b, [&](std::size_t i) {
    if (std::isnan(b[i])) return std::isnan(a[i]);
    return a[i] == b[i] && std::signbit(a[i]) == std::signbit(b[i]);
  });
}

AssertionResult same_bits(const std::vector<Tensor>& actual, const std::vector<Tensor>& expected) {
  if (actual.size() != expected.size()) {
    return AssertionFailure() << "got " << actual.size() << " tensors, not " << expected.size();
  }
  for (std::size_t i = 0; i < actual.size(); ++i) {
    AssertionResult result = same_bits(actual[i], expected[i]);
    if (!result) return result << " (in tensor " << i << ")";
  }
  return AssertionSuccess();
}

AssertionResult near(const Tensor& actual, const Doubles& expected, const Doubles& tolerances) {
  const Doubles values = to_doubles(actual);
  return compare(actual.shape(), values, expected, [&](std::size_t i) {
    if (std::isnan(expected[i])) return std::isnan(values[i]);
    if (std::isinf(expected[i]) || std::isinf(values[i])) return values[i] == expected[i];
    return values[i] == expected[i] || std::abs(values[i] - expected[i]) <= tolerances.at(i);
  });
}

AssertionResult near(const Tensor& actual, const Doubles& expected, double absolute,
                     double relative) {
  Doubles tolerances = expected;
  for (double& each : tolerances) each = absolute + relative * std::abs(each);
  return near(actual, expected, tolerances);
}

AssertionResult contains(std::string_view text, const Parts& parts) {
  for (const std::string& part : parts) {
    if (text.find(part) == std::string_view::npos) {
      return AssertionFailure() << '"' << part << "\" is not in: " << text;
    }
  }
  return AssertionSuccess() << "every part is in: " << text;
}

AssertionResult throws_error(const std::function<void()>& call, const Parts& parts,
                             std::optional<ErrorCode> code) {
  try {
    call();
  } catch (const Error& error) {
    if (error.code() == code.value_or(error.code())) return contains(error.what(), parts);
    return AssertionFailure() << "the code is " << static_cast<int>(error.code()) << ", not "
                              << static_cast<int>(*code) << ", for: " << error.what();
  }
  return AssertionFailure() << "nothing was thrown";
}

std::vector<Context> contexts_per_isa(int threads) {
  std::vector<Context> contexts;
  for (const std::string& isa : supported_isas()) {
    contexts.emplace_back(ContextOptions{.threads = threads, .isa = isa});
  }
  return contexts;
}

}  // namespace atb::test
