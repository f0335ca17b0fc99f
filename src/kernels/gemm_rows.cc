#include "kernels/gemm_rows.h"

#include <cmath>
#include <limits>

#include "core/shapes.h"
#include "kernels/convert.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/gemm_rows.cc"
#include <hwy/foreach_target.h>

#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

using core::kRunLength;
using core::kSpanLength;
using core::WeightKind;

/// Writes one row's records, one after another.
template <RowForm kForm, WeightKind kWeights>
class Records {
 public:
  explicit Records(std::byte* to) : first_(to), next_(to) {}

  HWY_INLINE void add(const Run<Words8>& x) {
    if constexpr (kForm == RowForm::kWords) {
      store((x.a & 0xFFFFU) | x.c << 16U, next_);
      store((x.b & 0xFFFFU) | x.d << 16U, next_ + sizeof(Words8));
    } else {
      store(interleave(x), next_);
    }
    low_ += x.a + x.b;
    high_ += x.c + x.d;
    next_ += record_bytes(kForm);
  }

  /// Ends the runs that a kernel sums together.
  HWY_INLINE void end_sum(float scale) {
    constexpr auto kMinusOffset =
        static_cast<std::uint32_t>(kWeights == WeightKind::kInt4Groups ? -8 : -128);
    const Words8 sums = sums_of_two(low_, high_);
    const Words8 starts = sums * kMinusOffset;
    store(RunTrailer{kForm == RowForm::kHalfBytes ? (starts[0] & 0xFFFFU) | starts[1] << 16U
                                                  : starts[0] + starts[1],
                     kWeights == WeightKind::kBytes ? sums[0] + sums[1] : as<std::uint32_t>(scale)},
          first_ + record_bytes(kForm) - sizeof(RunTrailer));
    low_ = high_ = Words8{};
    first_ = next_;
  }

 private:
  Words8 low_{};
  Words8 high_{};
  std::byte* first_;
  std::byte* next_;
};

template <RowForm kForm, std::uint8_t kFlip>
void byte_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  Records<kForm, WeightKind::kBytes> records(to);
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    records.add(load_run(from + k, depth - k, std::byte{kFlip}));
  }
  if (depth > 0) records.end_sum(0);
}

HWY_INLINE bool is_ordinary(float range) {
  return range >= kTiny && range <= std::numeric_limits<float>::max();
}

/// x as integers, where `range` becomes 127.
HWY_INLINE Run<Words8> quantized(const Run<Floats8>& x, float range) {
  if (HWY_UNLIKELY(!is_ordinary(range))) return {Words8{}, Words8{}, Words8{}, Words8{}};
  const float factor = 127 / range;
  return {rounded(x.a * factor), rounded(x.b * factor), rounded(x.c * factor),
          rounded(x.d * factor)};
}

HWY_INLINE float scale_of(float range) {
  if (HWY_LIKELY(is_ordinary(range))) return range * (1.0F / 127);
  return range < kTiny ? 0 : std::numeric_limits<float>::quiet_NaN();
}

HWY_INLINE Words8 larger_bits(Floats8 a, Floats8 b) { return larger(as<Words8>(a), as<Words8>(b)); }

template <RowForm kForm, WeightKind kWeights>
void grouped_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  const auto* const row = reinterpret_cast<const float*>(from);
  Records<kForm, kWeights> records(to);
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    const Run<Floats8> x = load_run(row + k, depth - k);
    const float range = largest(larger(larger_bits(magnitudes(x.a), magnitudes(x.b)),
                                       larger_bits(magnitudes(x.c), magnitudes(x.d))));
    records.add(quantized(x, range));
    records.end_sum(scale_of(range));
  }
}

// vpmaddubsw adds two products of up to 255·|a| with saturation, so the two that it pairs may have
// magnitudes that add up to 128. Rounding adds at most 1 to that.
HWY_INLINE float bounded_range(const Span& x) {
  const auto pairs = [](const Run<Floats8>& run) HWY_ATTR {
    return larger_bits(magnitudes(run.a) + magnitudes(run.b),
                       magnitudes(run.c) + magnitudes(run.d));
  };
  const float range = largest(larger(pairs(x[0]), pairs(x[1])));
  if (HWY_UNLIKELY(!is_ordinary(range))) return range;
  constexpr float kPerNorm = 1 / (core::kMaxRowNorm - core::kRoundingNorm);
  return range * std::max(larger_norm(x, 127 / range) * kPerNorm, 1.0F);
}

template <RowForm kForm>
void bounded_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  // Finding a range is one long chain of dependent steps, so several are found at a time.
  constexpr std::int64_t kSpans = 16;
  const auto* const row = reinterpret_cast<const float*>(from);
  Records<kForm, WeightKind::kInt8> records(to);
  for (std::int64_t first = 0; first < depth; first += kSpans * kSpanLength) {
    const std::int64_t end = std::min(depth, first + kSpans * kSpanLength);
    float ranges[kSpans];
    for (std::int64_t i = 0, k = first; k < end; ++i, k += kSpanLength) {
      ranges[i] = bounded_range(load_span(row + k, depth - k));
    }
    for (std::int64_t i = 0, k = first; k < end; ++i, k += kSpanLength) {
      const Span x = load_span(row + k, depth - k);
      records.add(quantized(x[0], ranges[i]));
      if (depth - k > kRunLength) records.add(quantized(x[1], ranges[i]));
      records.end_sum(scale_of(ranges[i]));
    }
  }
}

void bf16_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  convert_kernel(kIsa, DataType::kF32, DataType::kBf16)({from, 0}, {to, 0}, 1, depth);
  std::fill(to + 2 * depth, to + 2 * core::round_up(depth, kRunLength), std::byte{0});
}

/// `kNarrow` is the form, other than kBytes, that kernels without a dot product read.
template <RowForm kNarrow, WeightKind kWeights>
RowKernel grouped_kernel(RowForm form) {
  return form == kNarrow ? grouped_row<kNarrow, kWeights> : grouped_row<RowForm::kBytes, kWeights>;
}

RowKernel choose_row_kernel(DataType type, WeightKind weights, RowForm form) {
  using enum RowForm;
  switch (weights) {
    case WeightKind::kBytes:
      if (type == DataType::kU8)
        return form == kWords ? byte_row<kWords, 128> : byte_row<kBytes, 128>;
      return form == kWords ? byte_row<kWords, 0> : byte_row<kBytes, 0>;
    case WeightKind::kInt8:
      return form == kHalfBytes ? bounded_row<kHalfBytes> : bounded_row<kBytes>;
    case WeightKind::kInt8Groups:
      return grouped_kernel<kWords, WeightKind::kInt8Groups>(form);
    case WeightKind::kInt4Groups:
      return grouped_kernel<kHalfBytes, WeightKind::kInt4Groups>(form);
    default:
      return bf16_row;
  }
}

constexpr auto kChooseRowKernel = &choose_row_kernel;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
atb::kernels::RowKernel atb::kernels::row_kernel(core::Isa isa, DataType type,
                                                 core::WeightKind weights, RowForm form) {
  return ATB_FOR_ISA(isa, kChooseRowKernel)(type, weights, form);
}
#endif
