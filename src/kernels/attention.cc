// Everything is held transposed, with a query in each lane. Then K and V are read in place, one
// broadcast element at a time, and the softmax needs no sum or maximum across lanes.
#include "kernels/attention.h"

#include <algorithm>
#include <cstring>
#include <limits>

#include "core/shapes.h"
#include "kernels/copy.h"
#include "kernels/prefetch.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/gemm_tile-inl.h"
#include "kernels/math-inl.h"
#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

constexpr int kMaxRows = kLanes == 1 ? 4 : 6;
constexpr int kVectors = kLanes == 16 ? 2 : kSumVectors / kMaxRows;
/// The queries of one panel.
constexpr std::int64_t kWidth = kVectors * kLanes;
/// Part of the result's definition: the running maximum is updated once for this many keys.
constexpr std::int64_t kKeyBlock = 64;
constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// The running state of kWidth queries. Each member is rows of kWidth floats.
struct Panel {
  Panel(float* memory, const AttentionTile& t)
      : max(memory), sum(max + kWidth), q(sum + kWidth), out(q + t.head_size * kWidth) {}

  static std::int64_t floats(std::int64_t head_size, std::int64_t value_size) {
    return (2 + head_size + value_size) * kWidth;
  }

  float* max;
  float* sum;
  float* q;
  float* out;
};

// The two products are not inlined: in one large function, GCC keeps their sums in memory.

/// scores[key] = k[key]·q, for kRows keys from `first` on.
struct ScoreRows {
  Rows<const float> k;
  const float* q;
  std::int64_t depth;
  float* scores;

  template <int kRows>
  HWY_NOINLINE void run(std::int64_t first) const {
    Floats sums[kRows][kVectors];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) sums[i / kVectors][i % kVectors] = hn::Zero(kF);
    RowCursor keys(k.data + first * k.stride, k.stride);
    const float* const end = q + depth * kWidth;
#pragma GCC unroll 2
    for (const float* row = q; row != end; row += kWidth, keys.advance(1)) {
      keys.pin();
      add_outer_product(
          sums, [&](int r) { return *keys.at(r, 0); },
          [&](int v) HWY_ATTR { return hn::LoadU(kF, row + v * kLanes); });
    }
    float* const to = scores + first * kWidth;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i)
      hn::Store(sums[i / kVectors][i % kVectors], kF, to + i * kLanes);
  }
};

/// out[d] = out[d]·correction + Σ v[key][d]·weights[key], for kRows values of d from `first` on.
struct ValueRows {
  Rows<const float> v;
  const float* weights;
  std::int64_t keys;
  const float* correction;
  float* out;

  template <int kRows>
  HWY_NOINLINE void run(std::int64_t first) const {
    float* const to = out + first * kWidth;
    Floats sums[kRows][kVectors];
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] =
          hn::Mul(hn::Load(kF, to + i * kLanes), hn::Load(kF, correction + i % kVectors * kLanes));
    }
    RowCursor values(v.data + first, 0);
    const float* const end = weights + keys * kWidth;
#pragma GCC unroll 2
    for (const float* row = weights; row != end; row += kWidth, values.advance(v.stride)) {
      add_outer_product(
          sums, [&](int r) { return *values.at(0, r); },
          [&](int i) HWY_ATTR { return hn::LoadU(kF, row + i * kLanes); });
    }
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i)
      hn::Store(sums[i / kVectors][i % kVectors], kF, to + i * kLanes);
  }
};

/// Covers the rows from `first` to `count` with the tallest strips that leave no short one.
template <int kRows = kMaxRows, class Kernel>
HWY_INLINE void for_strips(const Kernel& kernel, std::int64_t count, std::int64_t first = 0) {
  for (; count - first >= kRows; first += kRows) {
    const std::int64_t left = count - first;
    if (kRows > 4 && left <= (left + kRows - 1) / kRows * (kRows - 1)) break;
    kernel.template run<kRows>(first);
  }
  if constexpr (kRows > 1) {
    if (first < count) for_strips<kRows - 1>(kernel, count, first);
  }
}

void transpose(const float* from, std::int64_t from_stride, float* to, std::int64_t to_stride,
               std::int64_t from_rows, std::int64_t from_cols) {
  static const CopyKernel kCopy = copy_kernel(kIsa, sizeof(float));
  if (from_cols == 0 || from_rows == 0) return;
  kCopy({reinterpret_cast<const std::byte*>(from), 1, from_stride, reinterpret_cast<std::byte*>(to),
         to_stride, 1, from_cols, from_rows});
}

bool is_all_zeros(Rows<const float> bias, std::int64_t rows, std::int64_t keys) {
  const std::int64_t whole = keys / kLanes * kLanes;
  for (std::int64_t i = 0; i < rows; ++i) {
    const float* const row = bias.data + i * bias.stride;
    Floats bits = hn::Zero(kF);
    for (std::int64_t j = 0; j < whole; j += kLanes) bits = hn::Or(bits, hn::LoadU(kF, row + j));
    if (!hn::AllTrue(kF, hn::Eq(bits, hn::Zero(kF)))) return false;
    if (std::any_of(row + whole, row + keys, [](float x) { return x != 0; })) return false;
  }
  return true;
}

/// Adds a float mask that starts at `bias`. Exported models have one in every layer, mostly zeros.
void add_bias(const AttentionMask& mask, const float* bias, std::int64_t queries, std::int64_t keys,
              float* scores) {
  const Rows<const float> rows{bias, mask.query_stride};
  if (mask.key_stride == 1 && is_all_zeros(rows, mask.query_stride == 0 ? 1 : queries, keys))
    return;
  HWY_ALIGN float turned[kKeyBlock * kWidth];
  if (queries < kWidth) std::fill_n(turned, keys * kWidth, 0.0F);
  if (mask.key_stride == 1 && mask.query_stride != 0) {
    transpose(bias, mask.query_stride, turned, kWidth, queries, keys);
  } else {
    for (std::int64_t j = 0; j < keys; ++j) {
      const float* const column = bias + j * mask.key_stride;
      if (mask.query_stride == 0) {
        std::fill_n(turned + j * kWidth, kWidth, *column);
      } else {
        for (std::int64_t i = 0; i < queries; ++i)
          turned[j * kWidth + i] = column[i * mask.query_stride];
      }
    }
  }
  for (std::int64_t i = 0; i < keys * kWidth; i += kLanes) {
    hn::Store(hn::Add(hn::Load(kF, scores + i), hn::Load(kF, turned + i)), kF, scores + i);
  }
}

void apply_hook(const AttentionTile& t, std::int64_t query, std::int64_t key, std::int64_t keys,
                float* scores) {
  const auto head = static_cast<float>(t.head);
  float of_queries[kWidth];
  float of_keys[kKeyBlock];
  for (int i = 0; i < kWidth; ++i) of_queries[i] = static_cast<float>(t.position + query + i);
  for (int j = 0; j < kKeyBlock; ++j) of_keys[j] = static_cast<float>(key) + static_cast<float>(j);
  t.hook->apply({reinterpret_cast<std::byte*>(scores), kWidth * sizeof(float)},
                {positions_at(&head, 0), positions_at(of_queries, 0), positions_at(of_keys, 1)},
                keys, kWidth);
}

/// Applies both masks to the scores of `queries` queries from `query` on, and keys from `key` on.
void apply_masks(const AttentionTile& t, std::int64_t query, std::int64_t queries, std::int64_t key,
                 std::int64_t keys, float* scores) {
  const AttentionMask& mask = t.mask;
  const std::int64_t start = query * mask.query_stride + key * mask.key_stride;
  if (mask.data != nullptr && !mask.is_bool) {
    add_bias(mask, static_cast<const float*>(mask.data) + start, queries, keys, scores);
  }
  for (std::int64_t j = 0; j < keys && mask.data != nullptr && mask.is_bool; ++j) {
    float* const row = scores + j * kWidth;
    const auto* const attends =
        static_cast<const std::uint8_t*>(mask.data) + start + j * mask.key_stride;
    if (mask.query_stride == 0 && *attends != 0) continue;
    for (std::int64_t i = 0; i < queries; ++i) {
      row[i] = attends[i * mask.query_stride] != 0 ? row[i] : -kInfinity;
    }
  }
  for (std::int64_t j = std::max<std::int64_t>(t.visible + query - key, 0); j < keys; ++j) {
    std::fill_n(scores + j * kWidth, std::min(key + j + 1 - t.visible - query, kWidth), -kInfinity);
  }
}

/// Turns scores into weights relative to the new maximum, and gives the factor that brings earlier
/// sums to that maximum. A NaN score reaches the sum whatever Max makes of it.
HWY_INLINE void update_softmax(const Panel& panel, float* scores, std::int64_t keys,
                               float* correction) {
  Floats max[kVectors];
  Floats sum[kVectors];
#pragma GCC unroll 32
  for (int v = 0; v < kVectors; ++v) max[v] = hn::Load(kF, panel.max + v * kLanes);
  for (std::int64_t j = 0; j < keys; ++j) {
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v)
      max[v] = hn::Max(max[v], hn::Load(kF, scores + j * kWidth + v * kLanes));
  }
#pragma GCC unroll 32
  for (int v = 0; v < kVectors; ++v) {
    const Floats factor = exp_nonpositive(hn::Sub(hn::Load(kF, panel.max + v * kLanes), max[v]));
    hn::Store(factor, kF, correction + v * kLanes);
    hn::Store(max[v], kF, panel.max + v * kLanes);
    sum[v] = hn::Zero(kF);
  }
#pragma GCC unroll 2
  for (std::int64_t j = 0; j < keys; ++j) {
#pragma GCC unroll 32
    for (int v = 0; v < kVectors; ++v) {
      float* const at = scores + j * kWidth + v * kLanes;
      const Floats weight = exp_nonpositive(hn::Sub(hn::Load(kF, at), max[v]));
      hn::Store(weight, kF, at);
      sum[v] = hn::Add(sum[v], weight);
    }
  }
#pragma GCC unroll 32
  for (int v = 0; v < kVectors; ++v) {
    float* const total = panel.sum + v * kLanes;
    hn::Store(hn::MulAdd(hn::Load(kF, total), hn::Load(kF, correction + v * kLanes), sum[v]), kF,
              total);
  }
}

/// Asks for what follows `count` rows of `size` floats in memory. That is usually the next head's
/// share, which is too scattered for the hardware to see coming.
template <class T>
HWY_INLINE void prefetch_next_head(Rows<T> rows, std::int64_t first, std::int64_t count,
                                   std::int64_t size) {
  constexpr std::int64_t kBytes = sizeof(float);
  prefetch_rows(rows.data + first * rows.stride + size, rows.stride * kBytes, count, size * kBytes);
}

void start(const AttentionTile& t, const Panel& panel, std::int64_t query, std::int64_t queries) {
  // Not −∞, so that a query that has seen only masked keys subtracts a finite number from −∞.
  std::fill_n(panel.max, kWidth, std::numeric_limits<float>::lowest());
  std::fill_n(panel.sum, kWidth, 0.0F);
  std::fill_n(panel.out, t.value_size * kWidth, 0.0F);
  prefetch_next_head(t.q, query, queries, t.head_size);
  if (queries < kWidth) std::fill_n(panel.q, t.head_size * kWidth, 0.0F);
  transpose(t.q.data + query * t.q.stride, t.q.stride, panel.q, kWidth, queries, t.head_size);
  for (std::int64_t i = 0; i < t.head_size * kWidth; i += kLanes) {
    hn::Store(hn::Mul(hn::Load(kF, panel.q + i), hn::Set(kF, t.scale)), kF, panel.q + i);
  }
}

void finish(const AttentionTile& t, const Panel& panel, std::int64_t query, std::int64_t queries) {
  prefetch_next_head(t.out, query, queries, t.value_size);
  for (std::int64_t lane = 0; lane < kWidth; lane += kLanes) {
    const Floats sum = hn::Load(kF, panel.sum + lane);
    const auto saw_nothing = hn::Eq(sum, hn::Zero(kF));
    const Floats factor =
        hn::Div(hn::Set(kF, 1.0F), hn::IfThenElse(saw_nothing, hn::Set(kF, 1.0F), sum));
    for (std::int64_t d = 0; d < t.value_size; ++d) {
      float* const at = panel.out + d * kWidth + lane;
      hn::Store(hn::IfThenZeroElse(saw_nothing, hn::Mul(hn::Load(kF, at), factor)), kF, at);
    }
  }
  transpose(panel.out, kWidth, t.out.data + query * t.out.stride, t.out.stride, t.value_size,
            queries);
}

std::size_t scratch_bytes(std::int64_t head_size, std::int64_t value_size) {
  const std::int64_t panels = kAttentionQueries / kWidth * Panel::floats(head_size, value_size);
  return static_cast<std::size_t>((kKeyBlock + 1) * kWidth + panels) * sizeof(float);
}

bool has_nan(const AttentionTile& t, const Panel& panel) {
  for (std::int64_t i = 0; i < t.value_size * kWidth; i += kLanes) {
    if (!hn::AllFalse(kF, hn::IsNaN(hn::Load(kF, panel.out + i)))) return true;
  }
  return false;
}

AttentionTile one_query(AttentionTile t, std::int64_t query) {
  t.queries = 1;
  t.visible += query;
  t.position += query;
  t.q.data += query * t.q.stride;
  t.out.data += query * t.out.stride;
  if (t.mask.data != nullptr) {
    t.mask.data = static_cast<const std::byte*>(t.mask.data) +
                  query * t.mask.query_stride * (t.mask.is_bool ? 1 : 4);
  }
  return t;
}

/// As ValueRows for one query, but it reads no value that the boolean mask hides.
void add_visible_values(const AttentionTile& t, const Panel& panel, std::int64_t key,
                        std::int64_t keys, const float* weights, float* correction) {
  const auto* const attends = static_cast<const std::uint8_t*>(t.mask.data);
  for (std::int64_t first = 0, end = 0; first < keys; first = ++end) {
    while (end < keys && attends[(key + end) * t.mask.key_stride] != 0) ++end;
    if (end == first) continue;
    for_strips(ValueRows{{t.v.data + (key + first) * t.v.stride, t.v.stride},
                         weights + first * kWidth,
                         end - first,
                         correction,
                         panel.out},
               t.value_size);
    std::fill_n(correction, kWidth, 1.0F);
  }
}

/// With kRetry, the tile is one query of a panel that came out with a NaN.
template <bool kRetry>
void attend(const AttentionTile& t, std::byte* scratch) {
  const bool hides = t.mask.data != nullptr && t.mask.is_bool;
  auto* const scores = reinterpret_cast<float*>(scratch);
  float* const correction = scores + kKeyBlock * kWidth;
  const auto for_panels = [&](const auto& f) HWY_ATTR {
    float* memory = correction + kWidth;
    for (std::int64_t query = 0; query < t.queries; query += kWidth) {
      f(t, Panel(memory, t), query, std::min(kWidth, t.queries - query));
      memory += Panel::floats(t.head_size, t.value_size);
    }
  };
  for_panels(start);
  for (std::int64_t key = 0; key < std::min(t.keys, t.visible + t.queries - 1); key += kKeyBlock) {
    for_panels([&](const AttentionTile&, const Panel& panel, std::int64_t query,
                   std::int64_t queries) HWY_ATTR {
      const std::int64_t keys =
          std::min({kKeyBlock, t.keys - key, t.visible + query + queries - 1 - key});
      if (keys <= 0) return;
      for_strips(ScoreRows{{t.k.data + key * t.k.stride, t.k.stride}, panel.q, t.head_size, scores},
                 keys);
      if (query == 0) prefetch_next_head(t.k, key, keys, t.head_size);
      if (t.hook != nullptr) apply_hook(t, query, key, keys, scores);
      apply_masks(t, query, queries, key, keys, scores);
      update_softmax(panel, scores, keys, correction);
      if (kRetry && hides) return add_visible_values(t, panel, key, keys, scores, correction);
      if (query == 0) prefetch_next_head(t.v, key, keys, t.value_size);
      for_strips(
          ValueRows{{t.v.data + key * t.v.stride, t.v.stride}, scores, keys, correction, panel.out},
          t.value_size);
    });
  }
  // A query gives weight 0 to the hidden or later keys that its panel reads, but 0 times a NaN or
  // an infinity is NaN. Its retry reads none of them.
  bool spoilt = false;
  if (!kRetry && (hides || (t.queries > 1 && t.visible < t.keys))) {
    for_panels([&](const AttentionTile&, const Panel& panel, std::int64_t, std::int64_t)
                   HWY_ATTR { spoilt = spoilt || has_nan(t, panel); });
  }
  if (spoilt) {
    for (std::int64_t query = 0; query < t.queries; ++query) {
      attend<true>(one_query(t, query), scratch);
    }
  } else {
    for_panels(finish);
  }
}

constexpr AttentionKernels kAttentionKernels{&scratch_bytes, &attend<false>};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::AttentionKernels& atb::kernels::attention_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kAttentionKernels);
}
#endif
