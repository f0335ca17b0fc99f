// The kernels of x86 extensions that a host may lack, with plain loops for their instructions. Only
// kernels/dot_products-inl.h is left out, and these wrappers have the same lanes and registers.
#include <algorithm>
#include <bit>
#include <cmath>

#include "atb/pack_weight.h"
#include "gemm/driver.h"
#include "gemm/table.h"
#include "kernels/gemm_dot-inl.h"
#include "tests/gemm/trials.h"

namespace atb::test {
namespace {

namespace dot = kernels::HWY_NAMESPACE::dot;
using core::Isa;
using kernels::MicroKernel;
using kernels::RowForm;
using kernels::HWY_NAMESPACE::load;

/// Item i of a lane that holds several of T.
template <class T>
std::int32_t item(std::uint32_t lane, unsigned i) {
  return static_cast<T>(lane >> (8 * sizeof(T) * i));
}

std::int32_t byte_product(std::uint32_t weights, std::uint32_t a, unsigned i) {
  return item<std::uint8_t>(weights, i) * item<std::int8_t>(a, i);
}

// One lane of each instruction.

std::uint32_t vpdpbusd(std::uint32_t sum, std::uint32_t weights, std::uint32_t a) {
  for (unsigned i = 0; i < 4; ++i) sum += byte_product(weights, a, i);
  return sum;
}

std::uint32_t vpmaddwd_vpaddd(std::uint32_t sum, std::uint32_t weights, std::uint32_t a) {
  for (unsigned i = 0; i < 2; ++i) sum += item<std::int16_t>(weights, i) * item<std::int16_t>(a, i);
  return sum;
}

std::uint32_t vpmaddubsw_vpaddw(std::uint32_t sum, std::uint32_t weights, std::uint32_t a) {
  std::uint32_t result = 0;
  for (unsigned i = 0; i < 2; ++i) {
    const std::int32_t pair = byte_product(weights, a, 2 * i) + byte_product(weights, a, 2 * i + 1);
    const std::uint32_t half = item<std::int16_t>(sum, i) + std::clamp(pair, -32768, 32767);
    result |= (half & 0xFFFFU) << (16 * i);
  }
  return result;
}

std::uint32_t vdpbf16ps(std::uint32_t sum, std::uint32_t weights, std::uint32_t a) {
  const auto real = [](std::uint32_t bits) { return std::bit_cast<float>(bits); };
  const float odd = std::fma(real(weights & 0xFFFF0000U), real(a & 0xFFFF0000U), real(sum));
  return std::bit_cast<std::uint32_t>(std::fma(real(weights << 16U), real(a << 16U), odd));
}

template <int kWidth, RowForm kRowForm, auto kInstruction>
struct Emulated : dot::PlainSums<kWidth, kWidth == 16 ? 24 : 12, kRowForm> {
  using Lanes = kernels::HWY_NAMESPACE::Vector<std::uint32_t, kWidth>;
  using Reals = kernels::HWY_NAMESPACE::Vector<float, kWidth>;

  static void add(Lanes& sum, const Lanes& weights, const Lanes& a) {
    for (int i = 0; i < kWidth; ++i) sum[i] = kInstruction(sum[i], weights[i], a[i]);
  }
  static Lanes total(Lanes sum) {
    if (kRowForm != RowForm::kHalfBytes) return sum;
    for (int i = 0; i < kWidth; ++i) sum[i] = vpmaddwd_vpaddd(0, sum[i], 0x00010001);
    return sum;
  }
  static Reals fma(const Reals& a, const Reals& b, Reals c) {
    for (int i = 0; i < kWidth; ++i) c[i] = std::fma(a[i], b[i], c[i]);
    return c;
  }
  static Lanes from_bf16(const std::byte* from) {
    Lanes lanes{};
    for (int i = 0; i < kWidth; ++i)
      lanes[i] = std::uint32_t{load<std::uint16_t>(from + 2 * i)} << 16U;
    return lanes;
  }
};

struct Scaled : Emulated<16, RowForm::kBytes, vpdpbusd> {
  static constexpr int kSums = 12;
  static constexpr bool kHoldsTotals = true;
};

std::vector<MicroKernel> emulated_kernels(Isa isa) {
  using enum RowForm;
  const auto listed = [](const auto& rows) { return std::vector(rows.begin(), rows.end()); };
  switch (isa) {
    case Isa::kAvxVnni:
      return listed(dot::integer_kernels<Emulated<8, kBytes, vpdpbusd>>(isa, 1));
    case Isa::kAvx512:
      return listed(dot::integer_kernels<Emulated<16, kWords, vpmaddwd_vpaddd>,
                                         Emulated<16, kHalfBytes, vpmaddubsw_vpaddw>>(isa, 1));
    case Isa::kAvx512Vnni:
      return listed(dot::integer_kernels<Emulated<16, kBytes, vpdpbusd>, Scaled, Scaled>(isa, 1));
    default:
      return listed(dot::bf16_kernels<Emulated<16, kBf16, vdpbf16ps>>(isa));
  }
}

/// Runs a trial of contiguous matrices as Gemm would if the kernel were in its table.
Tensor drive(const MicroKernel& kernel, const GemmTensors& t) {
  const Isa isa = core::host_isas().front();
  const std::int64_t m = t.a.shape()[0];
  const std::int64_t k = t.a.shape()[1];
  const std::int64_t n = t.d.shape()[1];
  const std::int64_t row_bytes = core::ceil_div(k, core::kRunLength) * record_bytes(kernel.form);
  const Buffer records = guarded_buffer(m * row_bytes);
  const auto bytes = [](const auto& memory) { return static_cast<std::byte*>(memory.data()); };
  for (std::int64_t row = 0; row < m; ++row) {
    kernels::row_kernel(isa, t.a.dtype(), kernel.weights, kernel.form)(
        bytes(rows_of(t.a, row, row + 1)), k, bytes(records) + row * row_bytes);
  }

  gemm::Problem problem{.m = m,
                        .n = n,
                        .k = k,
                        .a_type = t.a.dtype(),
                        .b_layout = t.b.layout(),
                        .d = {.dtype = t.d.dtype(), .row_stride = n}};
  problem.reads[gemm::kA] = {.dtype = DataType::kU8, .row_stride = row_bytes};
  problem.reads[gemm::kB] = {.dtype = t.b.dtype()};
  if (t.b.layout() == Layout::kStrided) problem.reads[gemm::kB] = {t.b.dtype(), {}, 1, k};
  problem.reads[gemm::kBias] = {.dtype = t.bias.dtype()};
  const gemm::Driver driver(problem, kernel, isa, 1);

  const Tensor b = t.b.layout() == Layout::kStrided ? restrided(t.b) : guarded_copy(t.b);
  const Tensor bias = restrided(t.bias);
  Tensor d = poisoned({t.d.dtype(), t.d.shape()});
  const Buffer scratch = guarded_workspace(driver.scratch_bytes());
  driver.run({{bytes(records), bytes(b), bytes(bias)}, bytes(d)},
             core::Parallel(nullptr, 1, bytes(scratch), scratch.size()));
  return d;
}

class EmulatedKernels : public testing::TestWithParam<Isa> {
 protected:
  void check(const MicroKernel& kernel, const Trial& trial) const {
    SCOPED_TRACE(gemm::name_of(kernel) + ", " + describe(trial));
    const Tensor d = drive(kernel, trial.tensors);
    EXPECT_TRUE(matches(d, expected_of(trial, is_fast_math(kernel))));
    if (is_fast_math(kernel) || context_.isa() == "portable") return;
    EXPECT_TRUE(same_bits(d, result_of(trial, context_)));
  }

 private:
  Context context_{{.threads = 1}};
};

TEST_P(EmulatedKernels, MatchTheReferenceAndTheBitsOfThisCpu) {
  std::uint64_t seed = 0;
  for (const MicroKernel& kernel : emulated_kernels(GetParam())) {
    const std::int64_t rows = kernel.max_rows;
    // Each height, with a whole tile and then some panels.
    std::vector<Sizes> sizes = {{4, 5, 3}, {2 * rows + 1, 140, 5}, {2, 17, 931}};
    for (std::int64_t m = 1; m <= rows; ++m) sizes.push_back({m, kernel.tile_cols + 7 * m, 29 + m});
    for (const Sizes& each : sizes) {
      Trial trial = plain_trial(kernel.weights, each, ++seed);
      check(kernel, trial);
      if (!is_fast_math(kernel)) continue;
      trial.param.transpose_b = true;
      trial.tensors.b = unpacked(trial.tensors.b);
      check(kernel, trial);
    }
  }
}

TEST_P(EmulatedKernels, NeitherSaturateNorOverflow) {
  const Tensor rows = hostile_rows(40);
  for (const MicroKernel& kernel : emulated_kernels(GetParam())) {
    Trial trial = plain_trial(kernel.weights, {1, 1, 1}, 1);
    if (kernel.weights == WeightKind::kBytes) {
      const Tensor ends = clone(view(from_integers(DataType::kU8, {2}, {0, 255}), {2, 64}, {1, 0}));
      trial = product_of(ends, pack_weight(ends));
    } else {
      const Tensor& b = trial.tensors.b;
      trial = product_of(
          rows, pack_weight(from_doubles(b.dtype(), rows.shape(), to_doubles(rows)), b.layout()));
    }
    check(kernel, trial);
  }
}

INSTANTIATE_TEST_SUITE_P(X86, EmulatedKernels,
                         testing::Values(Isa::kAvxVnni, Isa::kAvx512, Isa::kAvx512Vnni,
                                         Isa::kAvx512Bf16),
                         [](const auto& isa) { return std::string(to_string(isa.param)); });

}  // namespace
}  // namespace atb::test
