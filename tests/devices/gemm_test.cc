// The device forms of products and of Gather, against loops in double precision.
#include <gtest/gtest.h>

#include <cmath>
#include <vector>

#include "atb/graph.h"
#include "atb/pack_weight.h"
#include "atb/registry.h"
#include "core/fail.h"
#include "tests/devices/compiled.h"
#include "tests/devices/devices.h"
#include "tests/support/checks.h"
#include "tests/support/packed.h"

namespace atb::test {
namespace {

using enum DataType;

/// For a few tests, since each kernel is then built twice.
std::vector<Context> with_gpu_tiles() {
  std::vector contexts = device_contexts();
  contexts.push_back(gpu_like_context());
  return contexts;
}

/// Runs it on the device. On OpenCL, that takes one kernel, whose name starts with `family`.
Tensor run_on(const Context& context, const Operation& operation, std::vector<Tensor> inputs,
              const std::string& family) {
  for (Tensor& input : inputs) {
    if (input.defined()) input = context.to_device(input);
  }
  const Plan plan = operation.setup({.inputs = inputs}, context);
  if (context.device().type == DeviceType::kOpenCl) {
    EXPECT_TRUE(plan.kernels().size() == 1 && plan.kernels()[0].starts_with(family))
        << plan.explain();
  }
  return context.to_host(operation.run(inputs, context)[0]);
}

/// x [..., K] by each row of the weight, and then the bias.
std::vector<Estimate> linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {}) {
  const std::int64_t n = weight.shape()[0];
  const std::int64_t depth = weight.shape()[1];
  const Doubles rows = to_doubles(x);
  const Doubles weights = to_doubles(unpacked(weight));
  const Doubles biases = values_as(bias, {n});
  const Doubles exact(depth);
  std::vector<Estimate> sums;
  for (std::int64_t i = 0; i < count_of(part_of(x.shape(), 0, x.rank() - 1)) * n; ++i) {
    Estimate sum =
        dot(rows.data() + i / n * depth, exact.data(), weights.data() + i % n * depth, depth);
    sum.value += biases[i % n];
    sum.error += 2 * kRounding * std::abs(sum.value);
    sums.push_back(sum);
  }
  return sums;
}

testing::AssertionResult matches(const Tensor& y, const std::vector<Estimate>& estimates) {
  const Expected expected = within(y.dtype(), y.shape(), estimates);
  return near(y, expected.values, expected.tolerances);
}

std::string family_for(std::int64_t rows) { return rows <= 4 ? "gemv_" : "gemm_"; }

/// M, N and K: edges of tiles, blocks, panels, runs and groups, for both kernels.
const std::vector<Dims>& sizes() {
  static const std::vector<Dims> kSizes{{1, 1, 1}, {1, 50, 333}, {3, 16, 64},    {2, 5, 0},
                                        {9, 1, 1}, {13, 7, 0},   {135, 67, 161}, {12, 128, 256}};
  return kSizes;
}

TEST(DeviceGemm, ReadsDenseOperandsWithAnyStrides) {
  const auto operation = make_operation(LinearParam{});
  for (const Context& context : with_gpu_tiles()) {
    for (const Dims& size : sizes()) {
      const Tensor x = random_tensor(kF32, {size[0], size[2]}, 1);
      const Tensor weight = random_tensor(kF32, {size[1], size[2]}, 2);
      const Tensor bias = random_tensor(kF32, {size[1]}, 3);
      const std::vector expected = linear(x, weight, bias);
      for (const Striding how : kStridings) {
        const std::vector inputs{restrided(x, how), restrided(weight, how), restrided(bias, how)};
        EXPECT_TRUE(matches(run_on(context, *operation, inputs, family_for(size[0])), expected))
            << to_string(size) << " " << to_string(how);
      }
    }
  }
}

TEST(DeviceGemm, ReadsPackedAndQuantisedWeightsInPlace) {
  const auto operation = make_operation(LinearParam{});
  std::vector<std::pair<DataType, Layout>> formats{
      {kF32, Layout::kPacked}, {kF16, Layout::kPacked}, {kBf16, Layout::kPacked}};
  for (const Layout layout : kQuantizedLayouts) formats.emplace_back(kF32, layout);
  for (const auto& [type, layout] : formats) {
    for (const Context& context : is_int4(layout) ? with_gpu_tiles() : device_contexts()) {
      for (const Dims& size : sizes()) {
        const Tensor x = random_tensor(type, {size[0], size[2]}, 1);
        const Tensor weight = pack_weight(random_tensor(type, {size[1], size[2]}, 2), layout);
        EXPECT_TRUE(matches(run_on(context, *operation, {x, weight}, ""), linear(x, weight)))
            << to_string(type) << " " << to_string(layout) << " " << to_string(size);
      }
    }
  }
}

TEST(DeviceGemm, AnInfinityStaysInItsRowAndMeetsNoPadding) {
  const Tensor weight = pack_weight(from_doubles(kF32, {3, 33}, {1}), Layout::kInt4Group32);
  for (const Context& context : device_contexts()) {
    for (const std::int64_t rows : {2, 9}) {
      const Tensor x = from_doubles(kF32, {rows, 33}, {0});
      x.values<float>()[32] = INFINITY;
      Doubles expected(rows * 3);
      std::fill_n(expected.begin(), 3, kInf);
      EXPECT_TRUE(near(run_on(context, *make_operation(LinearParam{}), {x, weight}, ""), expected));
    }
  }
}

TEST(DeviceGemm, BroadcastsBatches) {
  const auto operation = make_operation(MatmulParam{.transpose_b = true});
  // The last has three batch axes that cannot be merged.
  const std::vector<std::pair<Dims, Dims>> shapes{{{2, 1, 11, 19}, {3, 21, 19}},
                                                  {{4, 2, 19}, {4, 17, 19}},
                                                  {{2, 1, 2, 1, 5}, {3, 1, 4, 5}},
                                                  {{2, 1, 2, 1, 5}, {3, 2, 4, 5}}};
  for (const Context& context : device_contexts()) {
    for (const auto& [a_shape, b_shape] : shapes) {
      const Tensor a = random_tensor(kF32, a_shape, 1);
      const Tensor b = random_tensor(kF32, b_shape, 2);
      const Dims batch =
          broadcast(part_of(a_shape, 0, a.rank() - 2), part_of(b_shape, 0, b.rank() - 2));
      const auto matrix = [&](const Tensor& stack, std::int64_t i) {
        const Dims last = part_of(stack.shape(), stack.rank() - 2, stack.rank());
        Dims whole = batch;
        for (const std::int64_t size : last) whole.push_back(size);
        return view(clone(broadcast_to(stack, whole)), last, {last[1], 1}, i * count_of(last));
      };
      std::vector<Estimate> expected;
      for (std::int64_t i = 0; i < count_of(batch); ++i) {
        for (const Estimate& sum : linear(matrix(a, i), matrix(b, i))) expected.push_back(sum);
      }
      EXPECT_TRUE(matches(run_on(context, *operation, {a, b}, "gem"), expected));
      if (b.rank() == 3) {
        EXPECT_TRUE(matches(run_on(context, *operation, {a, pack_weight(b)}, "gem"), expected));
      }
    }
  }
}

TEST(DeviceGemm, FusesAnyEpilogue) {
  const auto graph = make_operation(GraphParam{
      .inputs = {"x", "weight", "bias", "residual", "factor"},
      .outputs = {"y"},
      .nodes = {{LinearParam{Activation::kGelu}, {"x", "weight", "bias", "residual"}, {"t"}},
                {ElementwiseParam{ElementwiseOp::kMul}, {"t", "factor"}, {"y"}}}});
  for (const Context& context : device_contexts()) {
    for (const std::int64_t rows : {2, 141}) {
      const Tensor x = random_tensor(kF32, {rows, 37}, 1);
      const Tensor weight = pack_weight(random_tensor(kF32, {70, 37}, 2));
      const Tensor bias = random_tensor(kF32, {70}, 3);
      const Tensor residual = random_tensor(kF32, {rows, 70}, 4);
      const Tensor factor = random_tensor(kF32, {rows, 1}, 5);
      std::vector expected = linear(x, weight, bias);
      for (std::size_t i = 0; i < expected.size(); ++i) {
        const Estimate activated = activate(Activation::kGelu, expected[i]);
        const double scale = factor.values<float>()[i / 70];
        const double value = (activated.value + residual.values<float>()[i]) * scale;
        expected[i] = {value, activated.error * std::abs(scale) + 2 * kRounding * std::abs(value)};
      }
      EXPECT_TRUE(
          matches(run_on(context, *graph, {x, weight, bias, residual, factor}, family_for(rows)),
                  expected));
    }
  }
}

TEST(DeviceGemm, MultipliesTheHalvesOfAGatedProduct) {
  constexpr std::int64_t kCols = 80;
  const auto operation = make_operation(GatedLinearParam{});
  const Tensor weight = pack_weight(random_tensor(kF32, {2 * kCols, 45}, 2), Layout::kInt8Group32);
  const Tensor bias = random_tensor(kF32, {2 * kCols}, 3);
  for (const Context& context : with_gpu_tiles()) {
    for (const std::int64_t rows : {3, 20}) {
      const Tensor x = random_tensor(kF32, {rows, 45}, 1);
      const std::vector both = linear(x, weight, bias);
      std::vector<Estimate> expected;
      for (std::int64_t i = 0; i < rows * kCols; ++i) {
        const Estimate gate = activate(Activation::kSilu, both[i + i / kCols * kCols]);
        const Estimate up = both[i + i / kCols * kCols + kCols];
        expected.push_back({gate.value * up.value, gate.error * (std::abs(up.value) + up.error) +
                                                       up.error * std::abs(gate.value)});
      }
      EXPECT_TRUE(
          matches(run_on(context, *operation, {x, weight, bias}, family_for(rows)), expected));
      if (rows > 3) continue;
      EXPECT_TRUE(
          matches(run_on(context, *operation, {x, unpacked(weight), bias}, "gemv_f32"), expected));
    }
  }
}

TEST(DeviceGemm, GathersTheWindowsOfAConvolution) {
  const auto operation = make_operation(
      ConvParam{.strides = {2, 1}, .dilations = {1, 2}, .pads = {1, 2, 0, 1}, .groups = 2});
  // Small whole numbers, so that the sums are exact.
  const auto whole = [](const Dims& shape, std::uint64_t seed) {
    return from_doubles(kF32, shape, to_doubles(random_tensor(kI32, shape, seed, -3, 3)));
  };
  const Tensor x = whole({2, 6, 9, 20}, 1);
  const Tensor weight = whole({10, 3, 3, 2}, 2);
  const Tensor bias = whole({10}, 3);
  Doubles expected;
  for (int i = 0; i < 2 * 10 * 4 * 21; ++i) {
    const int output = i / (4 * 21) % 10;
    double sum = bias.values<float>()[output];
    for (int tap = 0; tap < 3 * 3 * 2; ++tap) {
      const int plane = i / (10 * 4 * 21) * 6 + output / 5 * 3 + tap / 6;
      const int row = i / 21 % 4 * 2 + tap / 2 % 3 - 1;
      const int col = i % 21 + tap % 2 * 2 - 2;
      if (row < 0 || row >= 9 || col < 0 || col >= 20) continue;
      sum += x.values<float>()[(plane * 9 + row) * 20 + col] *
             weight.values<float>()[output * 18 + tap];
    }
    expected.push_back(sum);
  }
  for (const Context& context : device_contexts()) {
    EXPECT_TRUE(near(run_on(context, *operation, {x, weight, bias}, "conv_"), expected));
  }
}

/// The slices of a table along an axis, for indices of one axis.
Tensor picked(const Tensor& table, std::size_t axis, const Integers& indices) {
  Dims shape = table.shape();
  shape[axis] = static_cast<std::int64_t>(indices.size());
  Tensor y = Tensor::empty(table.dtype(), shape);
  shape[axis] = 1;
  for (std::size_t i = 0; i < indices.size(); ++i) {
    const std::int64_t position = from_end(indices[i], table.shape()[axis]);
    copy_elements(view(table, shape, table.strides(), position * table.strides()[axis]),
                  view(y, shape, y.strides(), static_cast<std::int64_t>(i) * y.strides()[axis]));
  }
  return y;
}

TEST(DeviceGather, MovesTheBitsOfAnyType) {
  const Integers indices{2, -1, 0, -3, 2};
  const std::vector<std::pair<Dims, std::size_t>> tables{
      {{3}, 0}, {{3, 2100}, 0}, {{700, 3}, 1}, {{4, 3, 5}, 1}};
  for (const Context& context : device_contexts()) {
    for (const DataType type : {kI8, kF16, kF32, kF64}) {
      for (const auto& [shape, axis] : tables) {
        const auto operation = make_operation(GatherParam{static_cast<std::int64_t>(axis)});
        for (const Striding how : kStridings) {
          const Tensor table = restrided(random_bits(type, shape, 1), how);
          EXPECT_TRUE(same_bits(
              run_on(context, *operation, {table, from_integers(kI32, {5}, indices)}, "gather_"),
              picked(table, axis, indices)));
        }
      }
    }
  }
}

TEST(DeviceGather, ReadsPackedAndQuantisedTables) {
  const Integers indices{36, -1, 0, 17, -37};
  std::vector<Tensor> tables{pack_weight(random_tensor(kBf16, {37, 2101}, 1)),
                             pack_weight(random_bits(kI8, {37, 45}, 1))};
  for (const Layout layout : kQuantizedLayouts) {
    tables.push_back(pack_weight(random_tensor(kF32, {37, 301}, 1), layout));
  }
  for (const Context& context : device_contexts()) {
    for (const Tensor& table : tables) {
      const Tensor y = run_on(context, *make_operation(GatherParam{}),
                              {table, from_integers(kI32, {5}, indices)}, "gather_packed_");
      EXPECT_TRUE(near(y, to_doubles(picked(unpacked(table), 0, indices))))
          << to_string(table.layout());
    }
  }
}

TEST(DeviceGather, ReportsABadIndex) {
  const Tensor dense = random_tensor(kF32, {20, 8}, 1);
  for (const Context& context : with_gpu_tiles()) {
    for (const Tensor& table : {dense, pack_weight(dense, Layout::kInt8)}) {
      for (const std::int64_t bad : {20, -21, INT32_MAX, INT32_MIN}) {
        const std::vector inputs{table, from_integers(kI32, {3}, {1, bad, 2})};
        EXPECT_TRUE(throws_error(
            [&] { run_on(context, *make_operation(GatherParam{}), inputs, ""); },
            {"'indices'", core::cat("is ", bad), "from -20 to 19"}, ErrorCode::kOutOfRange));
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
