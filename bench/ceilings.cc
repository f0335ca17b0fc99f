// Prints the best rates per second that this machine reaches on N threads: f32 operations, exact
// multiply-adds of any two bytes, and bytes read.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <array>
#include <barrier>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <functional>
#include <iostream>
#include <thread>
#include <vector>

#include "atb/context.h"
#include "atb/tensor.h"
#include "core/isa.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "bench/ceilings.cc"
#include <hwy/foreach_target.h>

#include "kernels/dot_products-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

void keep(Floats value) {
  float lane = hn::GetLane(hn::SumOfLanes(kF, value));
  benchmark::DoNotOptimize(lane);
}

/// Returns how many operations it did.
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
  keep(sum);
  return 2.0 * kLanes * kChains * static_cast<double>(steps);
}

/// Returns how many products it summed.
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
  std::uint32_t lane = operand[0];
  benchmark::DoNotOptimize(lane);
  const double per_lane = Dot::kForm == RowForm::kWords ? 2 : 4;
  return per_lane * Dot::kLanes * Dot::kSums * static_cast<double>(steps);
}

/// Returns how many bytes it read. Several streams keep more cache lines in flight than one,
/// as long as they do not share cache sets.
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
  keep(hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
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
namespace {

/// The best rate of many tries, in each of which every thread does work(thread) at once.
double best_rate(int threads, int tries, const std::function<double(int)>& work) {
  using Clock = std::chrono::steady_clock;
  std::vector<double> done(threads);
  double best = 0;
  Clock::time_point start = Clock::now();
  std::barrier barrier(threads, [&]() noexcept {
    const Clock::time_point now = Clock::now();
    double total = 0;
    for (const double amount : done) total += amount;
    best = std::max(best, total / std::chrono::duration<double>(now - start).count());
    start = now;
  });
  std::vector<std::jthread> team;
  team.reserve(threads);
  for (int thread = 0; thread < threads; ++thread) {
    team.emplace_back([&, thread] {
      for (int i = 0; i < tries; ++i) {
        done[thread] = work(thread);
        barrier.arrive_and_wait();
      }
    });
  }
  team.clear();
  return best;
}

void print_ceilings(int threads) {
  const core::Isa isa = core::choose_isa(supported_isas().front());
  const auto multiply_add = ATB_FOR_ISA(isa, kMultiplyAdd);
  const auto dot_products = ATB_FOR_ISA(isa, kDotProducts)[isa == core::base_of(isa) ? 0 : 1];
  const auto read_streams = ATB_FOR_ISA(isa, kReadStreams);

  // 512 MiB: larger than any cache. Written, so that each page is a page of its own.
  const Tensor memory = Tensor::empty(DataType::kF32, {std::int64_t{1} << 27});
  std::ranges::fill(memory.values<float>(), 1.0F);
  const std::int64_t share = memory.size() / threads / 16 * 16;

  const auto compute = [&](int) { return multiply_add(2'000'000); };
  const auto dot = [&](int) { return dot_products(2'000'000); };
  const auto read = [&](int i) { return read_streams(memory.data<float>() + i * share, share); };
  std::cout << best_rate(threads, 100, compute) << ' ' << best_rate(threads, 100, dot) << ' '
            << best_rate(threads, 10, read) << '\n';
}

}  // namespace
}  // namespace atb::kernels

int main(int argc, char** argv) {
  const long threads = argc == 2 ? std::strtol(argv[1], nullptr, 10) : 0;
  if (threads < 1 || threads > 1024) {
    std::cerr << "usage: ceilings THREADS (1 to 1024)\n";
    return 2;
  }
  atb::kernels::print_ceilings(static_cast<int>(threads));
}
#endif
