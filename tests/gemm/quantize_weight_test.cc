// What pack_weight's quantising does to a weight's values.
#include <algorithm>
#include <cmath>

#include "atb/pack_weight.h"
#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

using enum DataType;

/// Roughly normal, as trained weights are, with some outliers.
Tensor bell_shaped(const Dims& shape) {
  Doubles values(count_of(shape));
  for (std::uint64_t seed = 0; seed < 4; ++seed) {
    const Doubles terms = to_doubles(random_tensor(kF32, shape, seed, -0.1, 0.1));
    for (std::size_t i = 0; i < values.size(); ++i) values[i] += terms[i];
  }
  for (std::size_t i = 0; i < values.size(); i += 701) values[i] *= 6;
  return from_doubles(kF32, shape, values);
}

/// The squared error with the scale that sends the largest element to the end of the range; or in
/// Layout::kInt8, the least above it that surely keeps the norms.
double error_by_maximum(std::span<const double> part, Layout layout) {
  const double peak = std::ranges::max(part, {}, [](double x) { return std::abs(x); });
  const double end = is_int4(layout) ? 8 : 128;
  const double scale =
      layout == Layout::kInt8
          ? std::max(std::abs(peak) / 127,
                     largest_half_norm(part) / (core::kMaxWeightNorm - core::kRoundingNorm))
          : round_to(kBf16, peak / -end);
  double error = 0;
  for (const double x : part) {
    error += std::pow(x - scale * std::clamp(std::nearbyint(x / scale), -end, end - 1), 2);
  }
  return error;
}

class QuantizeWeight : public testing::TestWithParam<Layout> {
 protected:
  static Tensor quantize(const Tensor& weight) { return pack_weight(weight, GetParam()); }
};

TEST_P(QuantizeWeight, RoundsEachElementToItsNearestIntegerAndPadsWithZeros) {
  const double low = is_int4(GetParam()) ? -8 : GetParam() == Layout::kInt8 ? -127 : -128;
  const double high = is_int4(GetParam()) ? 7 : 127;
  for (const Dims& shape : std::vector<Dims>{{1, 1}, {15, 31}, {16, 32}, {17, 129}, {3, 5, 300}}) {
    const Tensor weight = bell_shaped(shape);
    const Tensor packed = quantize(weight);
    ASSERT_EQ((TensorDesc{packed.dtype(), packed.shape()}), (TensorDesc{kF32, shape}));
    ASSERT_EQ(packed.layout(), GetParam());
    const Decoded decoded = decode(packed);
    EXPECT_EQ(decoded.bytes, packed_bytes(kF32, shape, GetParam()));
    EXPECT_TRUE(decoded.padding_is_zero);
    Doubles quotients = to_doubles(weight);
    for (std::size_t i = 0; i < quotients.size(); ++i) {
      quotients[i] = std::clamp(quotients[i] / decoded.scales[i], low, high);
    }
    EXPECT_TRUE(near(from_integers(kI32, shape, decoded.integers), quotients, 0.5001));
  }
}

TEST_P(QuantizeWeight, LeavesNoMoreErrorThanScalingByTheMaximumAndOnAverageLess) {
  constexpr std::int64_t kDepth = 384;
  const Tensor weight = bell_shaped({40, kDepth});
  const Doubles values = to_doubles(weight);
  const Doubles held = to_doubles(unpacked(quantize(weight)));
  const std::size_t length = GetParam() == Layout::kInt8 ? kDepth : group_of(GetParam());
  double ours = 0;
  double plain = 0;
  for (std::size_t first = 0; first < values.size(); first += length) {
    double error = 0;
    for (std::size_t i = first; i < first + length; ++i) error += std::pow(held[i] - values[i], 2);
    const double by_maximum = error_by_maximum({&values[first], length}, GetParam());
    EXPECT_LE(error, by_maximum * 1.001) << "from element " << first;
    ours += error;
    plain += by_maximum;
  }
  EXPECT_LT(ours, 0.99 * plain);
}

TEST_P(QuantizeWeight, GivesTheSameBytesFromAnyTypeStridesThreadsAndInstructionSet) {
  for (const DataType type : {kF32, kF16, kBf16}) {
    const Tensor weight = random_tensor(type, {2, 19, 300}, 1);
    const Tensor expected =
        bytes_of(quantize(from_doubles(kF32, weight.shape(), to_doubles(weight))));
    for (const Striding striding : kStridings) {
      EXPECT_TRUE(same_bits(bytes_of(quantize(restrided(weight, striding))), expected))
          << to_string(type) << ", " << to_string(striding);
    }
    for (const Context& context : contexts_per_isa(3)) {
      EXPECT_TRUE(same_bits(bytes_of(pack_weight(weight, GetParam(), context)), expected))
          << context.isa();
    }
  }
}

TEST_P(QuantizeWeight, KeepsZerosAndValuesOfAnySize) {
  for (const double size : {0.0, 1e-44, 1e-31, 1e-25, 1e25, 0x1p127}) {
    const Tensor weight = from_doubles(kF32, {3, 67}, {size, 0, -size / 3, size / 2});
    // Clipping costs int4 up to a fifth, and values below 2^−100 count as zeros.
    const double error = size * (is_int4(GetParam()) ? 0.2 : 0.02) + 0x1p-100;
    EXPECT_TRUE(near(unpacked(quantize(weight)), to_doubles(weight), error)) << size;
  }
}

TEST_P(QuantizeWeight, NamesTheRowThatItCannotHold) {
  for (const DataType type : {kF32, kF16, kBf16}) {
    for (const double bad : {kNan, kInf, -kInf, -3e38}) {
      Doubles values(std::size_t{35} * 301, 1);
      values[18 * 301 + 300] = bad;
      const Tensor weight = from_doubles(type, {35, 301}, values);
      EXPECT_TRUE(throws_error(
          [&] { pack_weight(weight, GetParam(), Context({.threads = 2})); },
          {"pack_weight", "row 18", "a NaN, an infinity", std::string(to_string(GetParam()))}));
      const Tensor stack = view(weight, {5, 7, 301}, {2107, 301, 1});
      EXPECT_TRUE(throws_error([&] { pack_weight(stack, GetParam()); }, {"row 4 of matrix 2"}));
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Layouts, QuantizeWeight, testing::ValuesIn(kQuantizedLayouts),
                         [](const auto& layout) { return std::string(to_string(layout.param)); });

TEST(QuantizeWeight, Int8KeepsTheHalvesOfEachSpanWithinTheirNorm) {
  for (const Tensor& weight :
       {hostile_rows(80), bell_shaped({40, 80}), random_tensor(kF32, {40, 80}, 1)}) {
    const Integers integers = decode(pack_weight(weight, Layout::kInt8)).integers;
    for (auto row = integers.begin(); row != integers.end(); row += 80) {
      EXPECT_LE(largest_half_norm(Doubles(row, row + 80)), core::kMaxWeightNorm);
    }
  }
}

}  // namespace
}  // namespace atb::test
