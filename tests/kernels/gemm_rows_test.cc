#include "kernels/gemm_rows.h"

#include <gtest/gtest.h>

#include <vector>

#include "core/shapes.h"
#include "tests/kernels/isas.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using core::WeightKind;
using kernels::RowForm;

/// With a record to spare, which must stay as it is.
std::vector<std::byte> records_of(const Tensor& row, WeightKind weights, RowForm form,
                                  core::Isa isa) {
  const std::int64_t runs = core::ceil_div(row.size(), core::kRunLength);
  std::vector<std::byte> records((runs + 1) * record_bytes(form), std::byte{0x55});
  kernels::row_kernel(isa, DataType::kF32, weights, form)(static_cast<const std::byte*>(row.data()),
                                                          row.size(), records.data());
  return records;
}

// Wide vectors take two scales at a time, and leave the rest of a row to narrow ones.
TEST(GemmRows, QuantiseAlikeOnEveryInstructionSetAtAnyLength) {
  using enum WeightKind;
  for (const std::int64_t depth : {1, 32, 33, 64, 65, 96, 127, 128, 161, 192, 1088, 2048, 2243}) {
    const Tensor values = random_tensor(DataType::kF32, {depth}, depth);
    for (std::int64_t k = 0; k < depth; ++k) {
      constexpr float kSizes[] = {1, 0, 1e30F, 1e-35F, 1e-3F};
      values.data<float>()[k] *= kSizes[k / core::kSpanLength % std::ssize(kSizes)];
    }
    const Tensor row = restrided(values);
    for (const auto& [weights, narrow] : {std::pair{kInt8, RowForm::kHalfBytes},
                                          {kInt8Groups, RowForm::kWords},
                                          {kInt4Groups, RowForm::kHalfBytes}}) {
      for (const RowForm form : {RowForm::kBytes, narrow}) {
        const auto expected = records_of(row, weights, form, core::Isa::kPortable);
        for (const core::Isa isa : host_isas()) {
          EXPECT_TRUE(records_of(row, weights, form, isa) == expected)
              << "K = " << depth << " on " << to_string(isa);
        }
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
