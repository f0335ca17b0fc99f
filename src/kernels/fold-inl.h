// Folding a line of floats into one value, in an order that depends on its length alone:
//
// - A line longer than kFoldBlock is cut at the greatest power of two below its length, and the two
//   results are merged. The error of a sum thus grows only with the logarithm of the length.
// - Within a block, term i joins partial result i mod kPartials, in ascending i.
// - The upper half of the partial results is merged into the lower half until one is left.
//
// fold_row has its vectors along a line and fold_columns across lines. Both keep this order on
// every instruction set. An Op has a kIdentity and a merge(a, b) for which that is exact.
//
// This header is read once per target; see simd.h.
#if defined(ATB_KERNELS_FOLD_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_FOLD_INL_H_
#undef ATB_KERNELS_FOLD_INL_H_
#else
#define ATB_KERNELS_FOLD_INL_H_
#endif

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

inline constexpr std::int64_t kFoldBlock = 2048;
/// Four vectors on AVX2, which hides the latency of an addition.
inline constexpr std::int64_t kPartials = 32;
/// The most columns that fold_columns takes. Their partial results lie on the stack.
inline constexpr std::int64_t kStrip = 256;

struct Sum {
  static constexpr float kIdentity = 0;
  static HWY_INLINE Floats merge(Floats a, Floats b) { return hn::Add(a, b); }
};

// A loop body gets one of these two, so that it is written once for the body and the tail.
struct AllLanes {
  static HWY_INLINE Floats load(const float* from) { return hn::LoadU(kF, from); }
  static HWY_INLINE void store(Floats value, float* to) { hn::StoreU(value, kF, to); }
};

struct FirstLanes {
  std::int64_t count;
  HWY_INLINE Floats load(const float* from) const { return load_partial(from, count); }
  HWY_INLINE void store(Floats value, float* to) const { store_partial(value, to, count); }
};

/// Calls f(i, lanes) for the vectors that cover [0, count).
template <class F>
HWY_INLINE void for_each_vector(std::int64_t count, const F& f) {
  std::int64_t i = 0;
#pragma GCC unroll 2
  for (; i + kLanes <= count; i += kLanes) f(i, AllLanes{});
  if (kLanes > 1 && i < count) f(i, FirstLanes{count - i});
}

HWY_INLINE std::int64_t fold_cut(std::int64_t length) {
  return static_cast<std::int64_t>(std::bit_floor(static_cast<std::uint64_t>(length - 1)));
}

template <class Op>
HWY_INLINE float fold_lanes(Floats v) {
#if HWY_TARGET != HWY_SCALAR
  static_assert(kLanes == 4 || kLanes == 8 || kLanes == 16);
  if constexpr (kLanes == 16) v = Op::merge(v, hn::ConcatUpperUpper(kF, v, v));
  if constexpr (kLanes >= 8) v = Op::merge(v, hn::SwapAdjacentBlocks(v));
  v = Op::merge(v, hn::Shuffle1032(v));
  v = Op::merge(v, hn::Shuffle2301(v));
#endif
  return hn::GetLane(v);
}

/// Folds the terms from `first` up to `end`. add(so_far, i, lanes) joins those at i to `so_far`.
template <class Op, class Add>
float fold_row(std::int64_t first, std::int64_t end, const Add add) {
  if (end - first > kFoldBlock) {
    const std::int64_t cut = first + fold_cut(end - first);
    const float low = fold_row<Op>(first, cut, add);
    const float high = fold_row<Op>(cut, end, add);
    return hn::GetLane(Op::merge(hn::Set(kF, low), hn::Set(kF, high)));
  }
  constexpr std::int64_t kVectors = kPartials / kLanes;
  Floats partials[kVectors];
#pragma GCC unroll 8
  for (Floats& partial : partials) partial = hn::Set(kF, Op::kIdentity);
  std::int64_t i = first;
  for (; i + kPartials <= end; i += kPartials) {
#pragma GCC unroll 8
    for (std::int64_t v = 0; v < kVectors; ++v) {
      partials[v] = add(partials[v], i + v * kLanes, AllLanes{});
    }
  }
#pragma GCC unroll 8
  for (std::int64_t v = 0; v < kVectors; ++v, i += kLanes) {
    if (i >= end) break;
    if (kLanes == 1 || i + kLanes <= end) {
      partials[v] = add(partials[v], i, AllLanes{});
    } else {
      partials[v] = hn::IfThenElse(hn::FirstN(kF, static_cast<std::size_t>(end - i)),
                                   add(partials[v], i, FirstLanes{end - i}), partials[v]);
    }
  }
#pragma GCC unroll 8
  for (std::int64_t half = kVectors / 2; half > 0; half /= 2) {
#pragma GCC unroll 8
    for (std::int64_t v = 0; v < half; ++v)
      partials[v] = Op::merge(partials[v], partials[v + half]);
  }
  return fold_lanes<Op>(partials[0]);
}

/// Merges `from` into `to`.
template <class Op>
HWY_INLINE void merge_columns(float* to, const float* from, std::int64_t width) {
  for_each_vector(width, [=](std::int64_t c, auto lanes) HWY_ATTR {
    lanes.store(Op::merge(lanes.load(to + c), lanes.load(from + c)), to + c);
  });
}

HWY_INLINE std::int64_t whole_vectors(std::int64_t width) {
  return (width + kLanes - 1) / kLanes * kLanes;
}

/// Joins kTerms rows to a partial result: row i, and those that follow kPartials apart.
template <class Op, int kTerms, class Add>
HWY_INLINE void add_rows(std::int64_t i, std::int64_t width, bool fresh, const Add add,
                         float* partial) {
  for_each_vector(width, [=](std::int64_t c, auto lanes) HWY_ATTR {
    Floats so_far = fresh ? hn::Set(kF, Op::kIdentity) : hn::LoadU(kF, partial + c);
#pragma GCC unroll 4
    for (int term = 0; term < kTerms; ++term) so_far = add(so_far, i + term * kPartials, c, lanes);
    hn::StoreU(so_far, kF, partial + c);
  });
}

/// Not inlined, so that its large frame is not repeated by the recursion of fold_columns.
template <class Op, class Add>
HWY_NOINLINE void fold_column_block(std::int64_t first, std::int64_t end, std::int64_t width,
                                    bool gapless, const Add add, float* results) {
  HWY_ALIGN float partials[kPartials * kStrip];
  // Without gaps, kPartials rows can pass as one, which fills the vectors however narrow they are.
  const std::int64_t rows = gapless && (end - first) % kPartials == 0 ? kPartials : 1;
  const std::int64_t pitch = rows == 1 ? whole_vectors(width) : width;
  for (std::int64_t i = first; i < end;) {
    // Several terms for each visit to a partial result save most of its loads and stores.
    const bool several = end - i >= 4 * kPartials;
    for (std::int64_t p = 0; p < std::min(kPartials, end - i); p += rows) {
      if (several) {
        add_rows<Op, 4>(i + p, rows * width, i == first, add, partials + p * pitch);
      } else {
        add_rows<Op, 1>(i + p, rows * width, i == first, add, partials + p * pitch);
      }
    }
    i += several ? 4 * kPartials : kPartials;
  }
  // A partial result with no terms would be the identity, so it can be left out.
  std::int64_t used = std::min(kPartials, end - first);
  for (std::int64_t half = kPartials / 2; half > 0; half /= 2) {
    if (used <= half) continue;
    merge_columns<Op>(partials, partials + half * pitch, (used - half) * pitch);
    used = half;
  }
  for (std::int64_t c = 0; c < width; c += kLanes) {
    hn::Store(used == 0 ? hn::Set(kF, Op::kIdentity) : hn::Load(kF, partials + c), kF, results + c);
  }
}

/// Folds the rows from `first` up to `end` of `width` <= kStrip columns into `results`, an aligned
/// array of kStrip. add(so_far, i, c, lanes) joins the terms in row i at column c to `so_far`.
/// `gapless` says that column width + c of one row is column c of the next.
template <class Op, class Add>
void fold_columns(std::int64_t first, std::int64_t end, std::int64_t width, const Add& add,
                  float* results, bool gapless = false) {
  if (end - first <= kFoldBlock) {
    fold_column_block<Op>(first, end, width, gapless, add, results);
    return;
  }
  const std::int64_t cut = first + fold_cut(end - first);
  HWY_ALIGN float high[kStrip];
  fold_columns<Op>(first, cut, width, add, results, gapless);
  fold_columns<Op>(cut, end, width, add, high, gapless);
  merge_columns<Op>(results, high, whole_vectors(width));
}

/// The fold of a row's own elements.
template <class Op>
float reduce_row(const float* x, std::int64_t length) {
  return fold_row<Op>(0, length, [x](Floats so_far, std::int64_t i, auto lanes) HWY_ATTR {
    return Op::merge(so_far, lanes.load(x + i));
  });
}

/// The fold of each column's own elements. Rows are `stride` apart.
template <class Op>
void reduce_columns(const float* x, std::int64_t stride, std::int64_t length, std::int64_t width,
                    float* results) {
  const auto add = [=](Floats so_far, std::int64_t i, std::int64_t c, auto lanes)
                       HWY_ATTR { return Op::merge(so_far, lanes.load(x + i * stride + c)); };
  fold_columns<Op>(0, length, width, add, results, stride == width);
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
