#include "kernels/ceilings.h"

#include <array>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/ceilings.cc"
#include <hwy/foreach_target.h>

#include "kernels/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

/// Makes the compiler compute it.
template <class T>
void keep(T value) {
  [[maybe_unused]] const volatile T kept = value;
}

void keep_lanes(Floats value) { keep(hn::GetLane(hn::SumOfLanes(kF, value))); }

double multiply_add(std::int64_t steps) {
  // More chains than an FMA's latency times the number of pipes, and fewer than the registers.
  constexpr int kChains = HWY_TARGET == HWY_AVX3 || HWY_ARCH_ARM_A64 ? 24 : 12;
  // Unknown to the compiler. Each chain tends to 2, so none overflows or becomes subnormal.
  const Floats half = hn::Set(kF, steps > 0 ? 0.5F : 0.25F);
  const Floats one = hn::Add(half, half);
  Floats chains[kChains];
#pragma GCC unroll 24
  for (int i = 0; i < kChains; ++i) chains[i] = hn::Set(kF, static_cast<float>(i + 3));
  for (std::int64_t step = 0; step < steps; ++step) {
#pragma GCC unroll 24
    for (Floats& chain : chains) chain = hn::MulAdd(chain, half, one);
  }
  Floats sum = hn::Zero(kF);
#pragma GCC unroll 24
  for (const Floats& chain : chains) sum = hn::Add(sum, chain);
  keep_lanes(sum);
  return 2.0 * kLanes * kChains * static_cast<double>(steps);
}

template <class Dot>
double dot_products(std::int64_t steps) {
  auto operand = typename Dot::Lanes{} + static_cast<std::uint32_t>(steps);
  typename Dot::Sum sums[Dot::kSums] = {};
  for (std::int64_t step = 0; step < steps; ++step) {
    // The others are written in assembly, which the compiler does not hoist.
    if (!HWY_ARCH_X86 || kLanes < 8) operand += 1;
#pragma GCC unroll 24
    for (auto& sum : sums) Dot::add(sum, operand, operand);
  }
#pragma GCC unroll 24
  for (const auto& sum : sums) operand += Dot::total(sum);
  keep<std::uint32_t>(operand[0]);
  const double per_lane = Dot::kForm == RowForm::kWords ? 2 : 4;
  return 2 * per_lane * Dot::kLanes * Dot::kSums * static_cast<double>(steps);
}

/// Several streams keep more cache lines in flight than one, if they do not share cache sets.
double read_streams(const float* data, std::int64_t count) {
  constexpr int kStreams = 4;
  const std::int64_t length = count / kStreams / kLanes * kLanes - 3200;
  Floats sums[kStreams] = {hn::Zero(kF), hn::Zero(kF), hn::Zero(kF), hn::Zero(kF)};
  for (std::int64_t i = 0; i < length; i += kLanes) {
#pragma GCC unroll 4
    for (int s = 0; s < kStreams; ++s) {
      sums[s] = hn::Add(sums[s], hn::LoadU(kF, data + s * length + i));
    }
  }
  keep_lanes(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  return static_cast<double>(length) * kStreams * sizeof(float);
}

// Not every target that Highway compiles is one that atb chooses.
[[maybe_unused]] constexpr auto* kMultiplyAdd = multiply_add;
[[maybe_unused]] constexpr std::array kDotProducts{dot_products<dot::Exact>,
                                                   dot_products<dot::Extended>};
[[maybe_unused]] constexpr auto* kReadStreams = read_streams;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace atb::kernels {

CeilingLoops ceiling_loops(core::Isa isa) {
  return {ATB_FOR_ISA(isa, kMultiplyAdd),
          ATB_FOR_ISA(isa, kDotProducts)[isa == core::base_of(isa) ? 0 : 1],
          ATB_FOR_ISA(isa, kReadStreams)};
}

}  // namespace atb::kernels
#endif
