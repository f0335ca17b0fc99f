// Every instruction set reads the one packed layout, so it is checked element by element.
#include "gemm/pack.h"

#include <gtest/gtest.h>

#include <numeric>

#include "atb/pack_weight.h"
#include "core/shapes.h"
#include "tests/support/allocations.h"
#include "tests/support/checks.h"
#include "tests/support/packed.h"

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

TEST(PackWeight, LaysBytesOutInRunsAfterTheSumsOfTheirRows) {
  for (const DataType type : {kU8, kI8}) {
    for (const Dims& shape :
         std::vector<Dims>{{1, 1}, {15, 31}, {16, 32}, {17, 67}, {2, 19, 300}}) {
      const Tensor weight = random_bits(type, shape, 1);
      const Integers values = to_integers(weight);
      Doubles sums;
      for (auto row = values.begin(); row != values.end(); row += shape.back()) {
        const double offset = type == kU8 ? -128.0 * static_cast<double>(shape.back()) : 0;
        sums.insert(sums.end(), shape.back(), std::accumulate(row, row + shape.back(), offset));
      }
      for (const Context& context : contexts_per_isa(3)) {
        for (const Striding striding : kStridings) {
          const Decoded decoded =
              decode(pack_weight(restrided(weight, striding), Layout::kPacked, context));
          EXPECT_EQ(decoded.integers, values) << to_string(shape) << ", " << to_string(striding);
          EXPECT_EQ(decoded.scales, sums);
          EXPECT_EQ(decoded.bytes, packed_bytes(type, shape, Layout::kPacked));
          EXPECT_TRUE(decoded.padding_is_zero);
        }
      }
    }
  }
}

/// A random weight for each packed format.
std::vector<std::pair<Tensor, Layout>> each_format(const Dims& shape) {
  std::vector<std::pair<Tensor, Layout>> all;
  for (const DataType type : {kF32, kF16, kBf16, kU8, kI8}) {
    all.emplace_back(random_bits(type, shape, 1), Layout::kPacked);
  }
  for (const Layout layout : kQuantizedLayouts)
    all.emplace_back(random_tensor(kF16, shape, 1), layout);
  return all;
}

TEST(PackWeight, AStackIsItsMatricesOneAfterAnother) {
  for (const auto& [stack, layout] : each_format({3, 19, 67})) {
    const Tensor all = bytes_of(pack_weight(stack, layout));
    const std::int64_t each = all.size() / 3;
    for (std::int64_t i = 0; i < 3; ++i) {
      const Tensor matrix = pack_weight(view(stack, {19, 67}, {67, 1}, i * 19 * 67), layout);
      EXPECT_TRUE(same_bits(bytes_of(matrix), rows_of(all, i * each, (i + 1) * each)))
          << to_string(layout);
    }
  }
}

TEST(PackWeight, IntoSetsEveryByteOfTheCallersMemoryWithoutAllocating) {
  const Context context({.threads = 3});
  for (const Dims& shape : std::vector<Dims>{{19, 67}, {2, 35, 300}, {0, 3}, {3, 0}, {0, 3, 3}}) {
    for (const auto& [weight, layout] : each_format(shape)) {
      const Tensor expected = pack_weight(weight, layout, context);
      for (const Tensor& source : {restrided(weight), expected}) {
        const Buffer memory = guarded_buffer(packed_bytes(expected.dtype(), shape, layout));
        const Tensor packed(expected.dtype(), shape, memory.data(), {.layout = layout});
        EXPECT_EQ(allocations_during([&] { pack_weight_into(source, packed, context); }).count, 0U);
        EXPECT_TRUE(same_bits(bytes_of(packed), bytes_of(expected))) << to_string(layout);
      }
    }
  }
}

TEST(PackWeight, RefusesWhatIsNoWeight) {
  const auto refuses = [](const Tensor& weight, const Parts& parts,
                          Layout layout = Layout::kPacked) {
    return throws_error([&] { pack_weight(weight, layout); }, parts);
  };
  const Tensor matrix = Tensor::zeros(kF32, {2, 3});
  EXPECT_TRUE(
      refuses(Tensor::zeros(kF32, {1, 2, 3, 4}), {"pack_weight", "[1, 2, 3, 4]", "[N, K]"}));
  EXPECT_TRUE(refuses(Tensor::zeros(kF32, {3}), {"[3]", "[N, K]"}));
  EXPECT_TRUE(refuses(Tensor::zeros(kI32, {2, 3}), {"pack_weight", "i32", "f32", "i8"}));
  EXPECT_TRUE(refuses(Tensor::zeros(kI8, {2, 3}), {"i8", "int8", "f32"}, Layout::kInt8));
  EXPECT_TRUE(refuses(Tensor(kF32, {2, 3}, nullptr), {"pack_weight", "data"}));
  EXPECT_TRUE(refuses(Tensor(), {"pack_weight"}));
  EXPECT_TRUE(refuses(matrix, {"strided"}, Layout::kStrided));
  EXPECT_TRUE(refuses(matrix, {"layout", "99"}, static_cast<Layout>(99)));
  EXPECT_TRUE(refuses(pack_weight(matrix), {"already packed", "int8"}, Layout::kInt8));
  EXPECT_TRUE(refuses(pack_weight(matrix, Layout::kInt8), {"already int8"}));
}

TEST(PackWeight, IntoRefusesMemoryThatItCannotFill) {
  const Tensor weight = Tensor::zeros(kF32, {16, 32});
  const Buffer memory = guarded_buffer(4096);
  const auto refuses = [&](const Tensor& packed, const Parts& parts) {
    return throws_error([&] { pack_weight_into(weight, packed, Context({.threads = 1})); }, parts);
  };
  const TensorOptions int8{.layout = Layout::kInt8};
  EXPECT_TRUE(refuses({kF32, {16, 32}, memory.data()}, {"pack_weight_into", "strided"}));
  EXPECT_TRUE(refuses({kF32, {16, 31}, memory.data(), int8}, {"[16, 31]", "[16, 32]"}));
  EXPECT_TRUE(
      refuses({kF16, {16, 32}, memory.data(), {.layout = Layout::kPacked}}, {"f16", "f32"}));
  EXPECT_TRUE(refuses({kF32, {16, 32}, nullptr, int8}, {"no data"}));
  EXPECT_TRUE(refuses({kF32, {16, 32}, weight.data(), int8}, {"overlaps"}));
  EXPECT_TRUE(refuses({kF32, {16, 32}, memory.data(), {.layout = Layout::kInt8, .read_only = true}},
                      {"read-only"}));
}

TEST(PackWeight, HasNoSizeForWhatNoLayoutHolds) {
  const auto refuses = [](DataType type, const Dims& shape, Layout layout, const Parts& parts) {
    return throws_error([&] { packed_bytes(type, shape, layout); }, parts);
  };
  EXPECT_TRUE(refuses(kF32, {2, 3}, Layout::kStrided, {"strided"}));
  EXPECT_TRUE(refuses(kF16, {2, 3}, Layout::kInt8, {"int8", "f32", "f16"}));
  EXPECT_TRUE(refuses(kI32, {2, 3}, Layout::kPacked, {"i32"}));
  EXPECT_TRUE(refuses(kF32, {3}, Layout::kPacked, {"[3]", "[N, K]"}));
  EXPECT_TRUE(refuses(kF32, {2, -3}, Layout::kPacked, {"negative"}));
  EXPECT_TRUE(refuses(kI8, {std::int64_t{1} << 46, 1, 1}, Layout::kPacked, {"2^47"}));
}

TEST(Pack, JoinsPackedPartsOfEachFormatIntoTheBytesOfTheWhole) {
  for (const auto& [whole, layout] : each_format({75, 161})) {
    std::vector<Tensor> parts;
    for (const auto& [begin, end] : {std::pair(0, 5), {5, 32}, {32, 32}, {32, 50}, {50, 75}}) {
      parts.push_back(guarded_copy(pack_weight(rows_of(whole, begin, end), layout)));
    }
    const Tensor expected = bytes_of(pack_weight(whole, layout));
    EXPECT_TRUE(
        same_bits(bytes_of(gemm::join(parts, guarded_workspace(expected.size()))), expected))
        << to_string(layout);
  }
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
