#include "atb/dlpack.h"

#include <dlpack/dlpack.h>
#include <gtest/gtest.h>

#include <array>

#include "atb/pack_weight.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using enum DataType;

/// What another framework would hand over: f32 [2, 3], one element into its storage.
struct Foreign {
  std::array<float, 7> storage = {0, 1, 2, 3, 4, 5, 6};
  std::array<std::int64_t, 9> shape = {2, 3, 1, 1, 1, 1, 1, 1, 1};
  int deletions = 0;
  DLManagedTensor managed = {
      {storage.data(), {kDLCPU, 0}, 2, {kDLFloat, 32, 1}, shape.data(), nullptr, 4},
      this,
      [](DLManagedTensor* self) { ++static_cast<Foreign*>(self->manager_ctx)->deletions; }};
};

TEST(FromDlpack, SharesTheMemoryAndRunsTheDeleterOnceAtTheEnd) {
  Foreign foreign;
  Tensor tensor = from_dlpack(&foreign.managed);
  EXPECT_EQ(tensor.data(), &foreign.storage[1]);
  EXPECT_EQ(tensor.shape(), (Dims{2, 3}));
  EXPECT_TRUE(near(tensor, {1, 2, 3, 4, 5, 6}));
  Tensor copy = tensor;
  tensor = Tensor();
  EXPECT_EQ(foreign.deletions, 0);
  copy = Tensor();
  EXPECT_EQ(foreign.deletions, 1);
}

TEST(FromDlpack, HonoursStridesAndNeedsNoDeleter) {
  Foreign foreign;
  std::array<std::int64_t, 2> strides = {-1, 2};
  foreign.managed.dl_tensor.strides = strides.data();
  foreign.managed.deleter = nullptr;
  EXPECT_TRUE(near(from_dlpack(&foreign.managed), {1, 3, 5, 0, 2, 4}));
}

TEST(FromDlpack, LeavesWhatItRefusesWithTheCaller) {
  const auto expect_refused = [](void (*spoil)(DLTensor&), const Parts& parts) {
    Foreign foreign;
    spoil(foreign.managed.dl_tensor);
    EXPECT_TRUE(throws_error([&] { from_dlpack(&foreign.managed); }, parts));
    EXPECT_EQ(foreign.deletions, 0);
  };
  expect_refused([](DLTensor& t) { t.dtype = {kDLComplex, 64, 1}; }, {"type", "64"});
  expect_refused([](DLTensor& t) { t.dtype = {kDLUInt, 64, 1}; }, {"type", "64"});
  expect_refused([](DLTensor& t) { t.dtype.lanes = 4; }, {"4 lanes"});
  expect_refused([](DLTensor& t) { t.device.device_type = kDLVulkan; }, {"device"});
  expect_refused([](DLTensor& t) { t.ndim = 9; }, {"8"});
  expect_refused([](DLTensor& t) { t.ndim = -1; }, {"-1"});
  expect_refused([](DLTensor& t) { t.shape = nullptr; }, {"shape"});
  expect_refused([](DLTensor& t) { t.shape[0] = -2; }, {"-2"});
  expect_refused([](DLTensor& t) { t.byte_offset = 1; }, {"aligned"});
  EXPECT_TRUE(throws_error([] { from_dlpack(nullptr); }, {"null"}));
}

TEST(ToDlpack, DescribesEachTypeAndComesBackWithoutACopy) {
  constexpr int kBoolCode = 6;
  const std::vector<std::tuple<DataType, int, int>> types = {
      {kBool, kBoolCode, 8}, {kU8, kDLUInt, 8},      {kI8, kDLInt, 8},     {kU16, kDLUInt, 16},
      {kI16, kDLInt, 16},    {kU32, kDLUInt, 32},    {kI32, kDLInt, 32},   {kI64, kDLInt, 64},
      {kF16, kDLFloat, 16},  {kBf16, kDLBfloat, 16}, {kF32, kDLFloat, 32}, {kF64, kDLFloat, 64}};
  for (const auto& [type, code, bits] : types) {
    for (const Dims& shape : std::vector<Dims>{{}, {0, 2}, {2, 3, 4}}) {
      const Tensor tensor = restrided(random_bits(type, shape, 1), Striding::kReversed);
      DLManagedTensor* const managed = to_dlpack(tensor);
      EXPECT_EQ(managed->dl_tensor.dtype.code, code);
      EXPECT_EQ(managed->dl_tensor.dtype.bits, bits);
      EXPECT_EQ(managed->dl_tensor.device.device_type, kDLCPU);
      const Tensor back = from_dlpack(managed);
      EXPECT_EQ(back.data(), tensor.data());
      EXPECT_TRUE(same_bits(back, tensor));
    }
  }
}

TEST(ToDlpack, KeepsTheMemoryUntilItsDeleterRuns) {
  Tensor tensor = Tensor::zeros(kF32, {3});
  const std::weak_ptr<const void> watch = tensor.owner();
  DLManagedTensor* const managed = to_dlpack(tensor);
  tensor = Tensor();
  EXPECT_FALSE(watch.expired());
  managed->deleter(managed);
  EXPECT_TRUE(watch.expired());
}

TEST(ToDlpack, RefusesWhatItCannotDescribe) {
  EXPECT_TRUE(throws_error([] { to_dlpack(Tensor()); }, {"absent"}));
  EXPECT_TRUE(
      throws_error([] { to_dlpack(pack_weight(Tensor::zeros(kF32, {2, 2}))); }, {"packed"}));
}

}  // namespace
}  // namespace atb::test
