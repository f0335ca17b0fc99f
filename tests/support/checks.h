// Comparisons for EXPECT_TRUE. Each failure says what differs, and where.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <optional>
#include <ostream>
#include <string>
#include <string_view>
#include <vector>

#include "atb/context.h"
#include "atb/error.h"
#include "atb/tensor.h"
#include "tests/support/tensors.h"

namespace atb {

// GoogleTest finds these by name.
void PrintTo(const Dims& dims, std::ostream* out);        // NOLINT(readability-identifier-naming)
void PrintTo(DataType type, std::ostream* out);           // NOLINT(readability-identifier-naming)
void PrintTo(const TensorDesc& desc, std::ostream* out);  // NOLINT(readability-identifier-naming)

}  // namespace atb

namespace atb::test {

using Parts = std::vector<std::string>;

/// The same type, shape and elements, whatever the strides. −0 differs from 0, but all NaNs are
/// alike, as are all true bools.
testing::AssertionResult same_bits(const Tensor& actual, const Tensor& expected);
testing::AssertionResult same_bits(const std::vector<Tensor>& actual,
                                   const std::vector<Tensor>& expected);

/// Each element is within its tolerance. A NaN or an infinity must be matched exactly.
testing::AssertionResult near(const Tensor& actual, const Doubles& expected,
                              const Doubles& tolerances);
/// The tolerance is absolute + relative·|expected|.
testing::AssertionResult near(const Tensor& actual, const Doubles& expected, double absolute = 0,
                              double relative = 0);

testing::AssertionResult contains(std::string_view text, const Parts& parts);

/// `call` throws an Error whose message has each of `parts`, and whose code is `code` if given.
testing::AssertionResult throws_error(const std::function<void()>& call, const Parts& parts,
                                      std::optional<ErrorCode> code = std::nullopt);

/// A context for each of supported_isas().
std::vector<Context> contexts_per_isa(int threads = 1);

}  // namespace atb::test
