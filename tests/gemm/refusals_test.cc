// Problems that the public Gemm cannot take, and the reason that it gives for each.
#include "atb/pack_weight.h"
#include "gemm/table.h"
#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

using enum DataType;
using T = GemmTensors;

Tensor of(DataType type, const Dims& shape) { return Tensor::zeros(type, shape); }

/// A problem that is accepted, with multi 2, batch 6, M = 4, N = 5 and K = 3.
T problem(DataType a, DataType b, DataType d) {
  T t{of(a, {2, 6, 4, 3}), of(b, {2, 3, 5}), of(d, {2, 6, 4, 5})};
  if (size_of(d) == 1) t.scale = of(kF32, {});
  EXPECT_TRUE(Gemm::validate({}, t, Context({.threads = 1})).ok());
  return t;
}
T floats() { return problem(kF32, kF32, kF32); }
T exact() { return problem(kU8, kI8, kI32); }
T requantized() { return problem(kU8, kI8, kI8); }

T with(T tensors, Tensor T::* member, const Tensor& tensor) {
  tensors.*member = tensor;
  return tensors;
}

/// validate, kernels and configure all give this reason.
testing::AssertionResult refuses(const T& tensors, const Parts& parts, const GemmParam& param = {},
                                 ErrorCode code = ErrorCode::kInvalidArgument) {
  const Context context({.threads = 1});
  const Status status = Gemm::validate(param, tensors, context);
  if (status.ok()) return testing::AssertionFailure() << "it is accepted";
  EXPECT_TRUE(status.message().starts_with("Gemm: ")) << status.message();
  EXPECT_TRUE(throws_error([&] { Gemm::kernels(param, tensors, context); }, {status.message()},
                           status.code()));
  return throws_error([&] { Gemm().configure(param, tensors, context); }, parts, code);
}

TEST(GemmRefuses, OperandsThatAreAbsentOrDoNotFit) {
  EXPECT_TRUE(refuses(with(floats(), &T::a, {}), {"'a'"}));
  EXPECT_TRUE(refuses(with(floats(), &T::b, {}), {"'b'"}));
  EXPECT_TRUE(refuses(with(floats(), &T::d, {}), {"'d'"}));
  EXPECT_TRUE(refuses(with(floats(), &T::a, of(kF32, {3})), {"'a' [3]", "[M, K]"}));
  EXPECT_TRUE(refuses(with(floats(), &T::a, of(kF32, {1, 2, 6, 4, 3})), {"[multi, batch, M, K]"}));
  EXPECT_TRUE(refuses(with(floats(), &T::b, of(kF32, {3})), {"'b' [3]", "[3, N]"}));
  EXPECT_TRUE(refuses(with(floats(), &T::b, of(kF32, {4, 5})), {"[4, 5]", "[3, N]"}));
  EXPECT_TRUE(refuses(with(floats(), &T::b, of(kF32, {6, 3, 5})), {"[6, 3, 5]", "[2, 3, N]"}));
  EXPECT_TRUE(refuses(floats(), {"[2, 3, 5]", "[2, N, 3]"}, {.transpose_b = true}));
  EXPECT_TRUE(refuses(with(floats(), &T::b, pack_weight(of(kF32, {3, 5}))), {"[N, 3]"}));
  EXPECT_TRUE(refuses(with(floats(), &T::d, of(kF32, {12, 4, 5})), {"[12, 4, 5]", "[2, 6, 4, 5]"}));
  EXPECT_TRUE(refuses({pack_weight(of(kF32, {4, 3})), of(kF32, {3, 5}), of(kF32, {4, 5})},
                      {"'a'", "packed"}));
}

TEST(GemmRefuses, ADWhoseElementsShareMemory) {
  EXPECT_TRUE(refuses(with(floats(), &T::d, broadcast_to(of(kF32, {5}), {2, 6, 4, 5})),
                      {"'d'", "strides"}));
}

TEST(GemmRefuses, OptionalTensorsOfOtherShapes) {
  EXPECT_TRUE(refuses(with(floats(), &T::bias, of(kF32, {})), {"'bias' []", "[5] or [2, 5]"}));
  EXPECT_TRUE(refuses(with(floats(), &T::bias, of(kF32, {4, 5})), {"'bias' [4, 5]"}));
  EXPECT_TRUE(
      refuses(with(exact(), &T::a_zero_point, of(kU8, {3})), {"'a_zero_point'", "[2, 6, 4]"}));
  EXPECT_TRUE(
      refuses(with(exact(), &T::b_zero_point, of(kI8, {3})), {"'b_zero_point'", "[], [5]"}));
  EXPECT_TRUE(refuses(with(requantized(), &T::scale, of(kF32, {4})), {"'scale' [4]", "[5]"}));
  EXPECT_TRUE(
      refuses(with(requantized(), &T::d_zero_point, of(kI8, {5})), {"'d_zero_point'", "[]"}));
}

TEST(GemmRefuses, AMixOfFloatsAndIntegers) {
  const auto unsupported = [](const T& tensors, const Parts& parts) {
    return refuses(tensors, parts, {}, ErrorCode::kUnsupported);
  };
  EXPECT_TRUE(unsupported(with(floats(), &T::b, of(kI8, {3, 5})), {"'b'", "i8", "a float"}));
  EXPECT_TRUE(unsupported(with(floats(), &T::d, exact().d), {"'d'", "i32", "a float"}));
  EXPECT_TRUE(unsupported(with(exact(), &T::d, floats().d), {"'d'", "f32", "an integer"}));
  EXPECT_TRUE(unsupported(with(exact(), &T::bias, of(kF32, {5})), {"'bias'", "an integer"}));
  EXPECT_TRUE(unsupported(with(exact(), &T::b, pack_weight(of(kF32, {5, 3}), Layout::kInt8)),
                          {"'b'", "an integer"}));
  EXPECT_TRUE(refuses(with(floats(), &T::a, of(kF64, {2, 6, 4, 3})), {"'a'", "f64", "f32"}));
}

TEST(GemmRefuses, WhatHasNoMeaningForItsTypes) {
  EXPECT_TRUE(refuses(with(floats(), &T::a_zero_point, of(kU8, {})), {"only for u8 and i8"}));
  EXPECT_TRUE(refuses(with(floats(), &T::scale, of(kF32, {})), {"'scale'", "only for u8 and i8"}));
  EXPECT_TRUE(refuses(floats(), {"min and max", "f32"}, {.max = 6}));
  EXPECT_TRUE(refuses(exact(), {"min and max", "scale"}, {.min = 0}));
  EXPECT_TRUE(refuses(with(exact(), &T::scale, of(kF32, {})), {"i32", "a scale needs u8 or i8"}));
  EXPECT_TRUE(refuses(with(exact(), &T::d_zero_point, of(kI8, {})), {"needs a scale"}));
  EXPECT_TRUE(refuses(with(requantized(), &T::scale, {}), {"i8", "needs a scale"}));
  EXPECT_TRUE(refuses(requantized(), {"accumulate", "i8"}, {.accumulate = true}));
}

TEST(GemmRefuses, ZeroPointsAndBoundsOutsideTheirTypes) {
  EXPECT_TRUE(refuses(with(exact(), &T::a_zero_point, of(kI8, {})), {"'a_zero_point'", "u8"}));
  EXPECT_TRUE(refuses(with(exact(), &T::b_zero_point, of(kU8, {})), {"'b_zero_point'", "i8"}));
  EXPECT_TRUE(
      refuses(with(requantized(), &T::d_zero_point, of(kU8, {})), {"'d_zero_point'", "i8"}));
  EXPECT_TRUE(refuses(requantized(), {"-129", "-128 to 127"}, {.min = -129}));
  EXPECT_TRUE(refuses(requantized(), {"128", "-128 to 127"}, {.max = 128}));
  EXPECT_TRUE(refuses(requantized(), {"5 and 4"}, {.min = 5, .max = 4}));
}

TEST(GemmRefuses, AnUnsignedSumThatCouldBeNegative) {
  const T t = problem(kU8, kU8, kU32);
  EXPECT_TRUE(refuses(with(t, &T::b, exact().b), {"u32", "use i32"}));
  EXPECT_TRUE(refuses(with(t, &T::a_zero_point, of(kU8, {})), {"u32", "zero points"}));
}

TEST(GemmRefuses, AnActivationThatDoesNotExist) {
  EXPECT_TRUE(refuses(floats(), {"activation", "99"}, {.activation = static_cast<Activation>(99)},
                      ErrorCode::kUnsupported));
}

TEST(GemmRefuses, AKernelThatIsUnknownOrDoesNotFit) {
  const std::string fitting = Gemm::kernels({}, floats(), Context({.threads = 1})).front().name;
  EXPECT_TRUE(
      refuses(floats(), {"'fastest'", fitting}, {.kernel = "fastest"}, ErrorCode::kUnsupported));
  for (const gemm::MicroKernel& kernel : gemm::table()) {
    const bool other_types = kernel.weights != WeightKind::kF32;
    if (!other_types && !is_fast_math(kernel)) continue;
    const std::string name = gemm::name_of(kernel);
    EXPECT_TRUE(refuses(floats(), {name, other_types ? "other types" : "fast_math", fitting},
                        {.kernel = name}, ErrorCode::kUnsupported));
  }
}

}  // namespace
}  // namespace atb::test
