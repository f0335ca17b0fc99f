// The two products of attention to one block of a paged cache, which is read where it lies.
//
// This header is read once per target, so it is guarded by Highway's toggle.
#if defined(ATB_KERNELS_CACHE_TILES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_CACHE_TILES_INL_H_
#undef ATB_KERNELS_CACHE_TILES_INL_H_
#else
#define ATB_KERNELS_CACHE_TILES_INL_H_
#endif

#include "kernels/gemm.h"
#include "kernels/gemm_tile-inl.h"
#include "kernels/halves-inl.h"
#include "kernels/paged_attention.h"
#include "kernels/prefetch.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE::cache {

inline constexpr int kGroupVectors = kGroupTokens / kLanes;
inline constexpr int kMaxRows = std::min(6, kSumVectors / kGroupVectors);
inline constexpr std::int64_t kBlockGroups = kBlockKeys / kGroupTokens;

/// Where a block lies. Keys and groups are counted from its start.
struct Block {
  const std::byte* groups[kBlockGroups];
  /// The bytes from each group to the same group of the next block, which is fetched meanwhile; or
  /// 0.
  std::intptr_t to_next[kBlockGroups];
  std::int64_t head_size;
  std::int64_t padded_size;
};

/// Some rows, and what they need of a block.
struct Strip {
  std::int64_t rows;  ///< From 1 to kMaxRows.
  const float* in;
  std::int64_t in_stride;
  float* out;
  std::int64_t out_stride;
  std::int64_t begin;  ///< Groups for scores, and keys for values.
  std::int64_t end;
};

template <DataType kType>
using Element =
    std::conditional_t<kType == DataType::kF32, float,
                       std::conditional_t<kType == DataType::kI8, std::int8_t, std::uint16_t>>;

template <DataType kType>
HWY_INLINE Floats widened(const Element<kType>* from) {
  if constexpr (kType == DataType::kF32) {
    return hn::LoadU(kF, from);
  } else if constexpr (kType == DataType::kI8) {
    const auto bytes = hn::LoadU(hn::Rebind<std::int8_t, FloatTag>(), from);
    return hn::ConvertTo(kF, hn::PromoteTo(hn::RebindToSigned<FloatTag>(), bytes));
  } else {
    const Halves halves = hn::LoadU(kHalves, from);
    return kType == DataType::kF16 ? from_f16(halves) : from_bf16(halves);
  }
}

[[gnu::always_inline]] inline void fetch(const void* at, std::intptr_t distance) {
  prefetch(reinterpret_cast<std::uintptr_t>(at) + static_cast<std::uintptr_t>(distance));
}

template <int kRows, int kVectors, class F>
HWY_INLINE void for_each_sum(Floats (&sums)[kRows][kVectors], const F& f) {
#pragma GCC unroll 8
  for (int r = 0; r < kRows; ++r) {
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) f(sums[r][v], r, v);
  }
}

/// out[row][key] = in[row]·key, for the keys of kPanels groups from `group` on.
template <DataType kType, int kRows, int kPanels>
HWY_NOINLINE void score_tile(const Block& block, const Strip& s, std::int64_t group) {
  constexpr int kVectors = kPanels * kGroupVectors;
  Floats sums[kRows][kVectors];
  for_each_sum(sums, [](Floats& sum, int, int) HWY_ATTR { sum = hn::Zero(kF); });
  const Element<kType>* keys[kPanels];
  std::intptr_t aheads[kPanels];
#pragma GCC unroll 4
  for (int p = 0; p < kPanels; ++p) {
    keys[p] = reinterpret_cast<const Element<kType>*>(block.groups[group + p]);
    aheads[p] = block.to_next[group + p];
  }
  RowCursor q(s.in, s.in_stride);
  const std::int64_t end = block.head_size * kGroupTokens;
  // Given a way round the loop, or a remainder of its unrolling, GCC keeps the sums in memory.
  if (end <= 0) __builtin_unreachable();
  for (std::int64_t at = 0; at < end; at += kGroupTokens, q.advance(1)) {
    q.pin();
#pragma GCC unroll 4
    for (int p = 0; p < kPanels; ++p) fetch(keys[p] + at, aheads[p]);
    add_outer_product(
        sums, [&](int r) { return *q.at(r, 0); },
        [&](int v) HWY_ATTR __attribute__((always_inline)) {
          return widened<kType>(keys[v / kGroupVectors] + at + v % kGroupVectors * kLanes);
        });
  }
  float* const to = s.out + group * kGroupTokens;
  for_each_sum(sums, [=](Floats& sum, int r, int v)
                         HWY_ATTR { hn::StoreU(sum, kF, to + r * kBlockKeys + v * kLanes); });
}

/// out[row] += Σ in[row][key]·value in ascending keys, for 16·kPanels elements from `first` on.
template <DataType kType, int kRows, int kPanels>
HWY_NOINLINE void value_tile(const Block& block, const Strip& s, std::int64_t first) {
  constexpr int kVectors = kPanels * kGroupVectors;
  constexpr int kLineElements = kLineBytes / sizeof(Element<kType>);
  const std::int64_t out_stride = s.out_stride;
  float* const out = s.out + first;
  Floats sums[kRows][kVectors];
  for_each_sum(sums, [=](Floats& sum, int r, int v)
                         HWY_ATTR { sum = hn::LoadU(kF, out + r * out_stride + v * kLanes); });
  const std::int64_t stride = block.padded_size;
  const float* weights = s.in + s.begin;
  for (std::int64_t key = s.begin; key < s.end;) {
    const std::int64_t group = key / kGroupTokens;
    const std::int64_t count = std::min(s.end, (group + 1) * kGroupTokens) - key;
    const auto* value = reinterpret_cast<const Element<kType>*>(block.groups[group]) +
                        (kGroupTokens + key % kGroupTokens) * stride + first;
    const std::intptr_t ahead = block.to_next[group];
    key += count;
    for (const float* const end = weights + count; weights != end; ++weights, value += stride) {
#pragma GCC unroll 4
      for (int i = 0; i < kPanels * kGroupTokens; i += kLineElements) fetch(value + i, ahead);
      add_outer_product(
          sums, [&](int r) { return weights[r * kBlockKeys]; },
          [&](int v) HWY_ATTR
          __attribute__((always_inline)) { return widened<kType>(value + v * kLanes); });
    }
  }
  for_each_sum(sums, [=](Floats& sum, int r, int v)
                         HWY_ATTR { hn::StoreU(sum, kF, out + r * out_stride + v * kLanes); });
}

/// From queries to scores, whose rows are kBlockKeys apart.
template <DataType kType, int kRows = kMaxRows>
void scores(const Block& block, const Strip& s) {
  if constexpr (kRows > 1) {
    if (s.rows < kRows) return scores<kType, kRows - 1>(block, s);
  }
  constexpr int kPanels = panels_that_fit(kSumVectors * kLanes, kRows);
  std::int64_t group = s.begin;
  for (; group + kPanels <= s.end; group += kPanels)
    score_tile<kType, kRows, kPanels>(block, s, group);
  for (; group < s.end; ++group) score_tile<kType, kRows, 1>(block, s, group);
}

/// From weights, whose rows are kBlockKeys apart, to sums of values.
template <DataType kType, int kRows = kMaxRows>
void values(const Block& block, const Strip& s) {
  if constexpr (kRows > 1) {
    if (s.rows < kRows) return values<kType, kRows - 1>(block, s);
  }
  constexpr int kPanels = panels_that_fit(kSumVectors * kLanes, kRows);
  std::int64_t first = 0;
  for (; first + kPanels * kGroupTokens <= block.padded_size; first += kPanels * kGroupTokens) {
    value_tile<kType, kRows, kPanels>(block, s, first);
  }
  for (; first < block.padded_size; first += kGroupTokens)
    value_tile<kType, kRows, 1>(block, s, first);
}

struct Products {
  void (*scores)(const Block& block, const Strip& strip);
  void (*values)(const Block& block, const Strip& strip);
};

inline Products products_for(DataType type) {
  using enum DataType;
  if (type == kF32) return {&scores<kF32>, &values<kF32>};
  if (type == kF16) return {&scores<kF16>, &values<kF16>};
  if (type == kBf16) return {&scores<kBf16>, &values<kBf16>};
  return {&scores<kI8>, &values<kI8>};
}

}  // namespace atb::kernels::HWY_NAMESPACE::cache
HWY_AFTER_NAMESPACE();

#endif
