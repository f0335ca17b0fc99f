// Every instruction set reads the one packed layout, so it is checked element by element.
#include "gemm/pack.h"

#include <gtest/gtest.h>

#include "atb/pack_weight.h"
#include "core/shapes.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using enum DataType;

/// `packed` holds `dense` as [⌈N / 16⌉][K][16], padded with zeros.
testing::AssertionResult holds(const Tensor& packed, const Tensor& dense) {
  if (packed.layout() != Layout::kPacked || packed.shape() != dense.shape()) {
    return testing::AssertionFailure() << "not a packed " << to_string(dense.shape());
  }
  const std::int64_t n = dense.shape()[0];
  const std::int64_t k = dense.shape()[1];
  const std::int64_t panels = (n + 15) / 16;
  const Tensor padded = Tensor::zeros(dense.dtype(), {16 * panels, k});
  copy_elements(dense, rows_of(padded, 0, n));
  return same_bits(Tensor(packed.dtype(), {panels, k, 16}, packed.data()),
                   view(padded, {panels, k, 16}, {16 * k, 1, k}));
}

TEST(PackWeight, LaysAnyWeightOutInPanels) {
  for (const DataType type : {kF32, kF16, kBf16}) {
    for (const Dims& shape :
         std::vector<Dims>{{1, 1}, {15, 7}, {16, 8}, {17, 67}, {67, 300}, {0, 3}, {3, 0}}) {
      const Tensor weight = random_bits(type, shape, 1);
      for (const Striding striding : kStridings) {
        EXPECT_TRUE(holds(pack_weight(restrided(weight, striding)), weight))
            << to_string(type) << ' ' << to_string(shape) << ", " << to_string(striding);
      }
      EXPECT_TRUE(holds(pack_weight(pack_weight(weight)), weight));
    }
  }
}

TEST(PackWeight, RefusesWhatIsNoWeight) {
  const auto refuses = [](const Tensor& weight, const Parts& parts) {
    return throws_error([&] { pack_weight(weight); }, parts);
  };
  EXPECT_TRUE(refuses(Tensor::zeros(kF32, {2, 3, 4}), {"pack_weight", "[2, 3, 4]", "[N, K]"}));
  EXPECT_TRUE(refuses(Tensor::zeros(kI8, {2, 3}), {"pack_weight", "i8", "f32"}));
  EXPECT_TRUE(refuses(Tensor(kF32, {2, 3}, nullptr), {"pack_weight", "data"}));
  EXPECT_TRUE(refuses(Tensor(), {"pack_weight"}));
}

TEST(Pack, JoinsDenseAndPackedPartsThatEndInsideAPanel) {
  for (const DataType type : {kF32, kBf16}) {
    const Tensor whole = random_bits(type, {75, 19}, 1);
    const std::vector<Tensor> parts = {rows_of(whole, 0, 5), pack_weight(rows_of(whole, 5, 32)),
                                       rows_of(whole, 32, 32), pack_weight(rows_of(whole, 32, 50)),
                                       restrided(rows_of(whole, 50, 75), Striding::kColumnMajor)};
    const Buffer memory =
        guarded_workspace(core::checked_bytes(type, whole.shape(), Layout::kPacked));
    const Tensor packed = gemm::join(parts, memory);
    EXPECT_TRUE(holds(packed, whole));
    EXPECT_EQ(packed.owner(), memory.owner());
  }
}

}  // namespace
}  // namespace atb::test
