#include "atb/tensor.h"

#include <gtest/gtest.h>

#include <array>

#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum DataType;

constexpr std::int64_t kLimit = std::int64_t{1} << 47;

TEST(Tensor, IsAbsentByDefault) {
  EXPECT_FALSE(Tensor().defined());
  EXPECT_EQ(Tensor().size(), 0);
}

TEST(Tensor, ViewsAnArrayWithoutCopying) {
  std::array<float, 6> values{};
  const Tensor tensor(values.data(), {2, 3});
  EXPECT_EQ(tensor.dtype(), kF32);
  EXPECT_EQ(tensor.strides(), (Dims{3, 1}));
  EXPECT_EQ(tensor.values<float>().data(), values.data());
  EXPECT_EQ(tensor.values<float>().size(), 6U);
  EXPECT_FALSE(tensor.read_only());
  EXPECT_TRUE(Tensor(std::as_const(values).data(), {6}).read_only());
}

TEST(Tensor, KeepsItsOwnerAliveUntilTheLastCopyIsGone) {
  auto memory = std::make_shared<float>();
  const std::weak_ptr<float> watch = memory;
  Tensor tensor(kF32, {}, memory.get(), {.owner = memory});
  memory.reset();
  Tensor copy = tensor;
  tensor = Tensor();
  EXPECT_FALSE(watch.expired());
  copy = Tensor();
  EXPECT_TRUE(watch.expired());
}

TEST(Tensor, AllocatesZerosAndCopiesOfAnyRank) {
  EXPECT_TRUE(near(Tensor::zeros(kBf16, {2, 3}), Doubles(6, 0)));
  EXPECT_TRUE(near(Tensor::zeros(kI64, {}), {0}));
  EXPECT_EQ(Tensor::zeros(kF32, {4, 0}).size(), 0);
  EXPECT_TRUE(near(Tensor::from<std::int16_t>({1, -2, 3, 4}, {2, 2}), {1, -2, 3, 4}));
  EXPECT_TRUE(near(Tensor::from<bool>({true, false}), {1, 0}));
  EXPECT_TRUE(throws_error([] { Tensor::from<float>({1, 2, 3}, {2, 2}); }, {"[2, 2]", "4", "3"}));
}

TEST(Tensor, IsContiguousWhateverTheStridesThatDoNotCount) {
  const auto contiguous = [](const Dims& shape, const Dims& strides) {
    return Tensor(kF32, shape, nullptr, {.strides = strides}).is_contiguous();
  };
  EXPECT_TRUE(contiguous({2, 1, 3}, {3, INT64_MIN, 1}));
  EXPECT_TRUE(contiguous({2, 0}, {-5, 7}));
  EXPECT_FALSE(contiguous({2, 3}, {4, 1}));
  EXPECT_FALSE(contiguous({2, 3}, {1, 2}));
  EXPECT_FALSE(contiguous({2}, {0}));
}

TEST(Tensor, RefusesToBeReadAsWhatItIsNot) {
  const Tensor tensor = Tensor::zeros(kF32, {2, 3});
  EXPECT_TRUE(throws_error([&] { tensor.data<std::int32_t>(); }, {"f32", "i32"}));
  EXPECT_TRUE(throws_error([&] { view(tensor, {3, 2}, {1, 3}).values<float>(); }, {"contiguous"}));
  EXPECT_TRUE(throws_error([] { Tensor(kF32, {2}, nullptr).values<float>(); }, {"data"}));
}

TEST(Tensor, RefusesAMalformedDescription) {
  alignas(4) std::array<char, 8> bytes{};
  EXPECT_TRUE(throws_error([] { Tensor(kF32, {2, -1}, nullptr); }, {"[2, -1]"}));
  EXPECT_TRUE(throws_error([] { Tensor(kF32, {2, 3}, nullptr, {.strides = {1}}); }, {"strides"}));
  EXPECT_TRUE(throws_error([&] { Tensor(kF32, {1}, &bytes[1]); }, {"aligned", "4"}));
  EXPECT_TRUE(throws_error([] { Tensor(kNone, {1}, nullptr); }, {"type"}));
  EXPECT_TRUE(throws_error([] { Tensor(static_cast<DataType>(99), {1}, nullptr); }, {"type"}));
}

TEST(Tensor, HasAtMostEightAxes) {
  EXPECT_EQ(Tensor::zeros(kU8, Integers(8, 2)).size(), 256);
  EXPECT_TRUE(
      throws_error([] { Tensor::zeros(kU8, Integers(9, 2)); }, {"8"}, ErrorCode::kLimitExceeded));
}

TEST(Tensor, SpansAtMostTheLimitOfBytes) {
  EXPECT_EQ(Tensor(kU8, {kLimit}, nullptr).size(), kLimit);
  EXPECT_EQ(Tensor(kF32, {kLimit / 8, 2}, nullptr).size(), kLimit / 4);
  const auto refused = [](const Dims& shape, const Dims& strides) {
    return throws_error([&] { Tensor(kF32, shape, nullptr, {.strides = strides}); },
                        {to_string(shape)}, ErrorCode::kLimitExceeded);
  };
  EXPECT_TRUE(refused({kLimit / 4 + 1}, {}));
  EXPECT_TRUE(refused({1LL << 32, 1LL << 32}, {}));
  EXPECT_TRUE(refused({INT64_MAX, 0, INT64_MAX}, {}));
  EXPECT_TRUE(refused({3}, {kLimit}));
  EXPECT_TRUE(refused({3}, {INT64_MIN}));
  EXPECT_TRUE(refused({2, 2}, {INT64_MAX, INT64_MAX}));
}

TEST(DataType, HasASizeAndAName) {
  std::string all;
  for (const DataType type :
       {kBool, kU8, kI8, kU16, kI16, kU32, kI32, kI64, kF16, kBf16, kF32, kF64}) {
    all += std::string(to_string(type)) + "=" + std::to_string(size_of(type)) + " ";
  }
  EXPECT_EQ(all, "bool=1 u8=1 i8=1 u16=2 i16=2 u32=4 i32=4 i64=8 f16=2 bf16=2 f32=4 f64=8 ");
}

}  // namespace
}  // namespace atb::test
