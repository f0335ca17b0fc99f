#include "kernels/gemm_rows.h"

#include <algorithm>
#include <array>
#include <bit>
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

/// A unit is the elements that share a scale. Wide vectors hold two units side by side.
template <WeightKind kWeights>
constexpr std::int64_t kUnit = kWeights == WeightKind::kInt8 ? kSpanLength : kRunLength;

/// Writes one row's records, a unit after another.
template <RowForm kForm, WeightKind kWeights, class Words = Words8>
class Records {
 public:
  explicit Records(std::byte* to) : first_(to), next_(to) {}

  HWY_INLINE void add(const Run<Words>& x) {
    if constexpr (kForm == RowForm::kWords) {
      store_each<8>((x.a & 0xFFFFU) | x.c << 16U, next_);
      store_each<8>((x.b & 0xFFFFU) | x.d << 16U, next_ + sizeof(Words8));
    } else {
      store_each<8>(interleave(x), next_);
    }
    low_ += x.a + x.b;
    high_ += x.c + x.d;
    next_ += record_bytes(kForm);
  }

  /// Ends the runs that a kernel sums together.
  HWY_INLINE void end_sum(Words scale) {
    constexpr auto kMinusOffset =
        static_cast<std::uint32_t>(kWeights == WeightKind::kInt4Groups ? -8 : -128);
    const Words sums = sums_of_two(low_, high_);
    const Words starts = sums * kMinusOffset;
    const Words start = kForm == RowForm::kHalfBytes
                            ? (starts & 0xFFFFU) | swapped<1>(starts) << 16U
                            : starts + swapped<1>(starts);
    if (kWeights == WeightKind::kBytes) scale = sums + swapped<1>(sums);
    store_each<2>(pick<[](int i) { return i % 2 * kCount + i; }, kCount>(start, scale),
                  first_ + record_bytes(kForm) - sizeof(RunTrailer));
    low_ = high_ = Words{};
    first_ = next_ += kCount > 8 ? kApart : 0;
  }

 private:
  static constexpr int kCount = kLanesOf<Words>;
  static constexpr std::int64_t kApart = kUnit<kWeights> / kRunLength * record_bytes(kForm);

  /// The first kStored lanes of each unit.
  template <int kStored>
  static HWY_INLINE void store_each(Words x, std::byte* to) {
    store(pick<[](int i) { return i; }, kStored>(x, x), to);
    if constexpr (kCount > 8) store(pick<[](int i) { return i + 8; }, kStored>(x, x), to + kApart);
  }

  Words low_{};
  Words high_{};
  std::byte* first_;
  std::byte* next_;
};

template <RowForm kForm, std::uint8_t kFlip>
void byte_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  Records<kForm, WeightKind::kBytes> records(to);
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    records.add(load_run(from + k, depth - k, std::byte{kFlip}));
  }
  if (depth > 0) records.end_sum(Words8{});
}

/// The runs of one unit of up to `count` floats, or of two whole units.
template <WeightKind kWeights, class Reals>
HWY_INLINE auto load_units(const float* x, std::int64_t count) {
  constexpr bool kSpans = kUnit<kWeights> == kSpanLength;
  if constexpr (kLanesOf<Reals> > 8) {
    const auto both = [x](int k) HWY_ATTR {
      return pick<[](int i) { return i; }, 16>(load<Floats8>(x + k),
                                               load<Floats8>(x + kUnit<kWeights> + k));
    };
    const auto run = [both](int k) HWY_ATTR {
      return Run<Reals>{both(k), both(k + 8), both(k + 16), both(k + 24)};
    };
    if constexpr (kSpans) {
      return Span<Reals>{run(0), run(kRunLength)};
    } else {
      return std::array{run(0)};
    }
  } else if constexpr (kSpans) {
    return load_span(x, count);
  } else {
    return std::array{load_run(x, count)};
  }
}

/// `x` where the range is from kTiny to the largest float, and elsewhere `otherwise`.
template <class Reals>
HWY_INLINE Reals if_ordinary(Reals range, Reals x, Reals otherwise) {
  constexpr auto kLeast = std::bit_cast<std::uint32_t>(kTiny);
  constexpr auto kMost = std::bit_cast<std::uint32_t>(std::numeric_limits<float>::max());
  return as<WordsLike<Reals>>(range) - kLeast <= kMost - kLeast ? x : otherwise;
}

/// What makes `range` 127. Where the scale is NaN, the integers do not matter.
template <class Reals>
HWY_INLINE Reals factor_of(Reals range) {
  return if_ordinary(range, 127.0F / range, Reals{});
}

template <class Reals>
HWY_INLINE Reals scale_of(Reals range) {
  const Reals nan = Reals{} + std::numeric_limits<float>::quiet_NaN();
  return if_ordinary(range, range * (1.0F / 127), range < kTiny ? Reals{} : nan);
}

template <class Reals>
HWY_INLINE auto larger_bits(Reals a, Reals b) {
  return larger(as<WordsLike<Reals>>(a), as<WordsLike<Reals>>(b));
}

template <class Reals>
HWY_INLINE Reals range_of(const std::array<Run<Reals>, 1>& unit) {
  const Run<Reals>& x = unit[0];
  return largest(larger(larger_bits(magnitudes(x.a), magnitudes(x.b)),
                        larger_bits(magnitudes(x.c), magnitudes(x.d))));
}

// vpmaddubsw adds two products of up to 255·|a| with saturation, so the two that it pairs may have
// magnitudes that add up to 128. Rounding adds at most 1 to that.
template <class Reals>
HWY_INLINE Reals range_of(const Span<Reals>& x) {
  const auto pairs = [](const Run<Reals>& run) HWY_ATTR {
    return larger_bits(magnitudes(run.a) + magnitudes(run.b),
                       magnitudes(run.c) + magnitudes(run.d));
  };
  return largest(larger(pairs(x[0]), pairs(x[1])));
}

/// The range, widened until the span's integers are within kMaxRowNorm.
template <class Reals>
HWY_INLINE Reals bounded(const Span<Reals>& x, Reals range) {
  constexpr float kPerNorm = 1 / (core::kMaxRowNorm - core::kRoundingNorm);
  return range * larger(larger_norm(x, factor_of(range)) * kPerNorm, Reals{} + 1);
}

template <RowForm kForm, WeightKind kWeights, class Reals = Widest>
void scaled_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  constexpr bool kWide = kLanesOf<Reals> > 8;
  constexpr std::int64_t kStep = kUnit<kWeights> * (kWide ? 2 : 1);
  const std::int64_t length = kWide ? depth / kStep * kStep : depth;
  const auto* const row = reinterpret_cast<const float*>(from);
  Records<kForm, kWeights, WordsLike<Reals>> records(to);
  // A unit's steps are one long chain, so each stage takes many units, whose chains overlap.
  constexpr std::int64_t kBatch = 16;
  for (std::int64_t first = 0; first < length; first += kBatch * kStep) {
    const std::int64_t end = std::min(length, first + kBatch * kStep);
    const auto units = [=](std::int64_t k) HWY_ATTR
        __attribute__((always_inline)) { return load_units<kWeights, Reals>(row + k, depth - k); };
    Reals ranges[kBatch];
    for (std::int64_t i = 0, k = first; k < end; ++i, k += kStep) ranges[i] = range_of(units(k));
    if constexpr (kWeights == WeightKind::kInt8) {
      for (std::int64_t i = 0, k = first; k < end; ++i, k += kStep) {
        ranges[i] = bounded(units(k), ranges[i]);
      }
    }
    for (std::int64_t i = 0, k = first; k < end; ++i, k += kStep) {
      const auto runs = units(k);
      const Reals factor = factor_of(ranges[i]);
      const auto add = [&](const Run<Reals>& x) HWY_ATTR __attribute__((always_inline)) {
        records.add({rounded(x.a * factor), rounded(x.b * factor), rounded(x.c * factor),
                     rounded(x.d * factor)});
      };
      add(runs.front());
      if (runs.size() > 1 && (kWide || depth - k > kRunLength)) add(runs.back());
      records.end_sum(as<WordsLike<Reals>>(scale_of(ranges[i])));
    }
  }
  if constexpr (kWide) {
    if (length == depth) return;
    scaled_row<kForm, kWeights, Floats8>(from + length * sizeof(float), depth - length,
                                         to + length / kRunLength * record_bytes(kForm));
  }
}

void bf16_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  convert_kernel(kIsa, DataType::kF32, DataType::kBf16)({from, 0}, {to, 0}, 1, depth);
  std::fill(to + 2 * depth, to + 2 * core::round_up(depth, kRunLength), std::byte{0});
}

/// `kNarrow` is the form, other than kBytes, that kernels without a dot product read.
template <RowForm kNarrow, WeightKind kWeights>
RowKernel scaled_kernel(RowForm form) {
  return form == kNarrow ? scaled_row<kNarrow, kWeights> : scaled_row<RowForm::kBytes, kWeights>;
}

RowKernel choose_row_kernel(DataType type, WeightKind weights, RowForm form) {
  using enum RowForm;
  switch (weights) {
    case WeightKind::kBytes:
      if (type == DataType::kU8)
        return form == kWords ? byte_row<kWords, 128> : byte_row<kBytes, 128>;
      return form == kWords ? byte_row<kWords, 0> : byte_row<kBytes, 0>;
    case WeightKind::kInt8:
      return scaled_kernel<kHalfBytes, WeightKind::kInt8>(form);
    case WeightKind::kInt8Groups:
      return scaled_kernel<kWords, WeightKind::kInt8Groups>(form);
    case WeightKind::kInt4Groups:
      return scaled_kernel<kHalfBytes, WeightKind::kInt4Groups>(form);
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
