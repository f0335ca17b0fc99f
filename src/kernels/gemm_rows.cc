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
using core::WeightKind;

/// Writes one row's records, one after another.
template <RowForm kForm, WeightKind kWeights>
class Records {
 public:
  explicit Records(std::byte* to) : first_(to), next_(to) {}

  HWY_INLINE void add(const Run<Words8>& x, float scale) {
    if constexpr (kForm == RowForm::kWords) {
      store((x.a & 0xFFFFU) | x.c << 16U, next_);
      store((x.b & 0xFFFFU) | x.d << 16U, next_ + sizeof(Words8));
    } else {
      store(interleave(x), next_);
    }
    std::uint32_t start = 0;
    if constexpr (kForm == RowForm::kHalfBytes || kGrouped) {
      const Words8 sums = sums_of_two(x.a + x.b, x.c + x.d) * kMinusOffset;
      start =
          kForm == RowForm::kHalfBytes ? (sums[0] & 0xFFFFU) | sums[1] << 16U : sums[0] + sums[1];
    } else {
      total_ += (x.a + x.b) + (x.c + x.d);
    }
    store(RunTrailer{start, as<std::uint32_t>(scale)}, next_ + kTrailer);
    next_ += record_bytes(kForm);
  }

  HWY_INLINE void finish() {
    if (kForm == RowForm::kHalfBytes || kGrouped || next_ == first_) return;
    const std::uint32_t sum = sums_of_two(total_, total_)[0];
    auto trailer = load<RunTrailer>(first_ + kTrailer);
    trailer.start = sum * kMinusOffset;
    if (kWeights == WeightKind::kBytes) trailer.scale = sum;
    store(trailer, first_ + kTrailer);
  }

 private:
  static constexpr bool kGrouped = kWeights >= WeightKind::kInt8Groups;
  static constexpr auto kMinusOffset =
      static_cast<std::uint32_t>(kWeights == WeightKind::kInt4Groups ? -8 : -128);
  static constexpr std::int64_t kTrailer = record_bytes(kForm) - sizeof(RunTrailer);

  Words8 total_{};
  std::byte* first_;
  std::byte* next_;
};

template <RowForm kForm, std::uint8_t kFlip>
void byte_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  Records<kForm, WeightKind::kBytes> records(to);
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    records.add(load_run(from + k, depth - k, std::byte{kFlip}), 0);
  }
  records.finish();
}

HWY_INLINE bool is_ordinary(float range) {
  return range >= kTiny && range <= std::numeric_limits<float>::max();
}

/// Adds x as integers, where `range` becomes 127.
template <class Records>
HWY_INLINE void add_scaled(Records& records, const Run<Floats8>& x, float range) {
  if (HWY_UNLIKELY(!is_ordinary(range))) {
    return records.add(Run<Words8>{Words8{}, Words8{}, Words8{}, Words8{}},
                       range < kTiny ? 0 : std::numeric_limits<float>::quiet_NaN());
  }
  const float factor = 127 / range;
  records.add(
      {rounded(x.a * factor), rounded(x.b * factor), rounded(x.c * factor), rounded(x.d * factor)},
      range * (1.0F / 127));
}

HWY_INLINE Words8 larger_bits(Floats8 a, Floats8 b) { return larger(as<Words8>(a), as<Words8>(b)); }

template <RowForm kForm, WeightKind kWeights>
void grouped_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  const auto* const row = reinterpret_cast<const float*>(from);
  Records<kForm, kWeights> records(to);
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    const Run<Floats8> x = load_run(row + k, depth - k);
    add_scaled(records, x,
               largest(larger(larger_bits(magnitudes(x.a), magnitudes(x.b)),
                              larger_bits(magnitudes(x.c), magnitudes(x.d)))));
  }
}

// vpmaddubsw adds two products of up to 255·|a| with saturation, so the two that it pairs may have
// magnitudes that add up to 128. Rounding adds at most 1 to that, and 2 to the norm of 16.
template <RowForm kForm>
void bounded_row(const std::byte* from, std::int64_t depth, std::byte* to) {
  const auto* const row = reinterpret_cast<const float*>(from);
  Words8 pairs{};
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    const Run<Floats8> x = load_run(row + k, depth - k);
    pairs = larger(
        pairs, larger_bits(magnitudes(x.a) + magnitudes(x.b), magnitudes(x.c) + magnitudes(x.d)));
  }
  float range = largest(pairs);
  if (is_ordinary(range)) {
    const float factor = 127 / range;
    Words8 norms{};
    for (std::int64_t k = 0; k < depth; k += kRunLength) {
      norms = larger(norms, as<Words8>(squared_norms(load_run(row + k, depth - k), factor)));
    }
    range *= std::max(std::sqrt(largest(norms)) / (core::kMaxRowNorm - 2.01F), 1.0F);
  }
  Records<kForm, WeightKind::kInt8> records(to);
  for (std::int64_t k = 0; k < depth; k += kRunLength) {
    add_scaled(records, load_run(row + k, depth - k), range);
  }
  records.finish();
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
