#include "kernels/paged_attention.h"

#include <cstring>
#include <limits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/paged_attention.cc"
#include <hwy/foreach_target.h>

#include "kernels/cache_tiles-inl.h"
#include "kernels/fold-inl.h"
#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

using cache::kBlockGroups;
using cache::kMaxRows;

/// A NaN score reaches the sum through exp, whatever Max makes of it. The identity is not −∞, so
/// that scores of −∞ have a finite number taken from them.
struct Greatest {
  static constexpr float kIdentity = std::numeric_limits<float>::lowest();
  static HWY_INLINE Floats merge(Floats a, Floats b) { return hn::Max(a, b); }
};

/// Keys, counted from the start of a block.
struct Range {
  std::int64_t begin;
  std::int64_t end;
};

// A partial result is the weighted sum of values, then the greatest score, then the sum of the
// weights. A weight is exp(score − greatest).
class Attender {
 public:
  static std::size_t scratch_bytes(const CacheFormat& format, std::int64_t rows) {
    const std::int64_t floats = (kMaxRows + 2) * kBlockKeys + rows * format.padded_size() +
                                (rows + kMaxRows) * partial_floats(format);
    return static_cast<std::size_t>(floats) * sizeof(float);
  }

  Attender(const PagedQueries& queries, std::byte* scratch)
      : t_(queries),
        products_(cache::products_for(t_.cache.format.dtype)),
        size_(t_.cache.format.padded_size()),
        pitch_(partial_floats(t_.cache.format)),
        scores_(reinterpret_cast<float*>(scratch)),
        scales_(scores_ + kMaxRows * kBlockKeys),
        q_(scales_ + 2 * kBlockKeys),
        totals_(q_ + t_.rows() * size_),
        partials_(totals_ + t_.rows() * pitch_) {}

  void attend() {
    scale_queries();
    clear_totals();
    for (std::int64_t block = t_.first_block(); block < t_.end_block(); ++block) {
      for_each_strip(block, [&](std::int64_t first, std::int64_t rows) HWY_ATTR {
        attend_strip(first, rows, partials_);
        for (std::int64_t r = 0; r < rows; ++r) merge(first + r, partials_ + r * pitch_);
      });
    }
    finish();
  }

  void attend_blocks(std::int64_t begin, std::int64_t end, float* partials) {
    scale_queries();
    for (std::int64_t block = begin; block < end; ++block) {
      float* const to = partials + (block - t_.first_block()) * t_.rows() * pitch_;
      for_each_strip(block, [&](std::int64_t first, std::int64_t rows)
                                HWY_ATTR { attend_strip(first, rows, to + first * pitch_); });
    }
  }

  void merge_blocks(const float* partials) {
    clear_totals();
    for (std::int64_t block = t_.first_block(); block < t_.end_block(); ++block) {
      for (std::int64_t row = 0; row < t_.rows(); ++row, partials += pitch_) merge(row, partials);
    }
    finish();
  }

 private:
  bool has_scales() const { return t_.cache.format.dtype == DataType::kI8; }

  /// What a token sees of the current block.
  Range visible(std::int64_t token) const {
    const std::int64_t end = t_.position + token + 1 - first_key_;
    return {std::max<std::int64_t>(end - t_.window, 0), std::min(end, kBlockKeys)};
  }

  void scale_queries() {
    const Floats scale = splat(t_.scale);
    float* to = q_;
    for (std::int64_t token = 0; token < t_.tokens; ++token) {
      for (std::int64_t head = 0; head < t_.heads; ++head, to += size_) {
        const float* const from = t_.q + token * t_.q_token_stride + head * t_.q_head_stride;
        for_each_vector(t_.cache.format.head_size, [=](std::int64_t i, auto lanes) HWY_ATTR {
          hn::Store(hn::Mul(lanes.load(from + i), scale), kF, to + i);
        });
      }
    }
  }

  void clear_totals() {
    std::fill_n(totals_, t_.rows() * pitch_, 0.0F);
    for (std::int64_t row = 0; row < t_.rows(); ++row) {
      totals_[row * pitch_ + size_] = Greatest::kIdentity;
    }
  }

  /// Finds the groups that hold these keys of the current block. Only their pages are known to
  /// exist.
  void locate(Range keys) {
    const std::int64_t element = core::element_bytes(t_.cache.format.dtype);
    const std::int64_t half_bytes = kGroupTokens * size_ * element;
    block_.head_size = t_.cache.format.head_size;
    block_.padded_size = size_;
    for (std::int64_t g = keys.begin / kGroupTokens; g * kGroupTokens < keys.end; ++g) {
      const std::int64_t position = first_key_ + g * kGroupTokens;
      const std::byte* const group = t_.cache.group_of(position, element);
      const bool has_next = position + kBlockKeys < t_.position + t_.tokens;
      block_.groups[g] = group;
      block_.to_next[g] = has_next ? t_.cache.group_of(position + kBlockKeys, element) - group : 0;
      if (!has_scales()) continue;
      constexpr std::size_t kBytes = kGroupTokens * sizeof(float);
      std::memcpy(scales_ + g * kGroupTokens, group + 2 * half_bytes, kBytes);
      std::memcpy(scales_ + kBlockKeys + g * kGroupTokens, group + 2 * half_bytes + kBytes, kBytes);
    }
  }

  /// Calls f(first row, rows) for strips of nearly equal height, of the rows that see the block.
  template <class F>
  HWY_INLINE void for_each_strip(std::int64_t block, const F& f) {
    first_key_ = block * kBlockKeys;
    const std::int64_t begin = std::max<std::int64_t>(first_key_ - t_.position, 0);
    const std::int64_t end =
        std::min(t_.tokens, first_key_ + kBlockKeys - 1 + t_.window - t_.position);
    locate({visible(begin).begin, visible(end - 1).end});
    std::int64_t left = (end - begin) * t_.heads;
    for (std::int64_t strips = core::ceil_div(left, kMaxRows); strips > 0; --strips) {
      const std::int64_t rows = core::ceil_div(left, strips);
      f(end * t_.heads - left, rows);
      left -= rows;
      std::fill_n(block_.to_next, kBlockGroups, 0);
    }
  }

  void attend_strip(std::int64_t first, std::int64_t rows, float* partials) {
    std::int64_t tokens[kMaxRows] = {};
    Range keys[kMaxRows] = {};
    for (std::int64_t r = 0, token = first / t_.heads; r < rows; ++r) {
      if (first + r == (token + 1) * t_.heads) ++token;
      tokens[r] = token;
      keys[r] = visible(token);
    }
    products_.scores(
        block_, {rows, q_ + first * size_, size_, scores_, kBlockKeys, keys[0].begin / kGroupTokens,
                 core::ceil_div(keys[rows - 1].end, kGroupTokens)});
    for (std::int64_t r = 0; r < rows; ++r) {
      adjust(scores_ + r * kBlockKeys, keys[r], tokens[r], first + r - tokens[r] * t_.heads);
    }
    if (t_.hook != nullptr) apply_hook(first, rows, tokens, {keys[0].begin, keys[rows - 1].end});
    for (std::int64_t r = 0; r < rows; ++r)
      weigh(scores_ + r * kBlockKeys, keys[r], partials + r * pitch_);
    // A row reads no value that it does not see, since 0 times a NaN is NaN. The rows that see a
    // key are consecutive, so the keys are cut wherever those change.
    std::int64_t low = 0;
    std::int64_t high = 0;
    for (std::int64_t key = keys[0].begin; key < keys[rows - 1].end;) {
      while (keys[low].end <= key) ++low;
      while (high < rows && keys[high].begin <= key) ++high;
      const std::int64_t end =
          high < rows ? std::min(keys[low].end, keys[high].begin) : keys[low].end;
      products_.values(block_, {high - low, scores_ + low * kBlockKeys, kBlockKeys,
                                partials + low * pitch_, pitch_, key, end});
      key = end;
    }
  }

  /// Replaces each vector that holds one of the keys with f(vector, its first key).
  template <class F>
  static HWY_INLINE void transform(float* scores, Range keys, const F& f) {
    for (std::int64_t i = keys.begin / kLanes * kLanes; i < keys.end; i += kLanes) {
      hn::Store(f(hn::Load(kF, scores + i), i), kF, scores + i);
    }
  }

  static HWY_INLINE void multiply(float* scores, Range keys, const float* by) {
    transform(scores, keys,
              [=](Floats x, std::int64_t i) HWY_ATTR { return hn::Mul(x, hn::Load(kF, by + i)); });
  }

  HWY_INLINE void adjust(float* scores, Range keys, std::int64_t token, std::int64_t head) const {
    if (has_scales()) multiply(scores, keys, scales_);
    if (t_.soft_cap > 0) {
      transform(scores, keys, [cap = t_.soft_cap](Floats x, std::int64_t) HWY_ATTR {
        return hn::Mul(tanh(hn::Div(x, splat(cap))), splat(cap));
      });
    }
    if (t_.slopes != nullptr) {
      const auto to_first = static_cast<float>(first_key_ - t_.position - token);
      transform(scores, keys, [&](Floats x, std::int64_t i) HWY_ATTR {
        const Floats back = hn::Add(hn::Iota(kF, static_cast<float>(i)), splat(to_first));
        return hn::MulAdd(back, splat(t_.slopes[head]), x);
      });
    }
  }

  void apply_hook(std::int64_t first, std::int64_t rows, const std::int64_t* tokens,
                  Range keys) const {
    float heads[kMaxRows];
    float queries[kMaxRows];
    for (std::int64_t r = 0; r < rows; ++r) {
      heads[r] = static_cast<float>(t_.first_head + first + r - tokens[r] * t_.heads);
      queries[r] = static_cast<float>(t_.position + tokens[r]);
    }
    HWY_ALIGN float positions[kBlockKeys];
    for (std::int64_t i = 0; i < kBlockKeys; i += kLanes) {
      hn::Store(hn::Add(hn::Iota(kF, static_cast<float>(i)), splat(static_cast<float>(first_key_))),
                kF, positions + i);
    }
    const std::int64_t begin = keys.begin / kGroupTokens * kGroupTokens;
    t_.hook->apply(
        {reinterpret_cast<std::byte*>(scores_ + begin), kBlockKeys * sizeof(float)},
        {positions_at(heads, 1), positions_at(queries, 1), positions_at(positions + begin, 0)},
        rows, core::round_up(keys.end, kGroupTokens) - begin);
  }

  /// Turns a row's scores into weights, and starts its partial result.
  HWY_INLINE void weigh(float* scores, Range keys, float* partial) const {
    const std::int64_t begin = keys.begin / kPartials * kPartials;
    const std::int64_t end = core::round_up(keys.end, kPartials);
    std::fill(scores + begin, scores + keys.begin, -math::kInfinity);
    std::fill(scores + keys.end, scores + end, -math::kInfinity);
    const float greatest = reduce_row<Greatest>(scores + begin, end - begin);
    partial[size_] = greatest;
    partial[size_ + 1] =
        fold_row<Sum>(begin, end, [=](Floats sum, std::int64_t i, auto /*lanes*/) HWY_ATTR {
          const Floats weight = exp_nonpositive(hn::Sub(hn::Load(kF, scores + i), splat(greatest)));
          hn::Store(weight, kF, scores + i);
          return hn::Add(sum, weight);
        });
    if (has_scales()) multiply(scores, keys, scales_ + kBlockKeys);
    for (std::int64_t i = 0; i < size_; i += kLanes) hn::StoreU(hn::Zero(kF), kF, partial + i);
  }

  HWY_INLINE void merge(std::int64_t row, const float* partial) {
    float* const total = totals_ + row * pitch_;
    const bool rises = partial[size_] > total[size_];
    const float greatest = rises ? partial[size_] : total[size_];
    const Floats less = exp_nonpositive(splat((rises ? total[size_] : partial[size_]) - greatest));
    const Floats of_total = rises ? less : splat(1);
    const Floats of_partial = rises ? splat(1) : less;
    const auto merged = [&](Floats from_total, Floats from_partial) HWY_ATTR {
      return hn::MulAdd(from_partial, of_partial, hn::Mul(from_total, of_total));
    };
    for (std::int64_t i = 0; i < size_; i += kLanes) {
      hn::Store(merged(hn::Load(kF, total + i), hn::LoadU(kF, partial + i)), kF, total + i);
    }
    total[size_] = greatest;
    total[size_ + 1] = hn::GetLane(merged(splat(total[size_ + 1]), splat(partial[size_ + 1])));
  }

  void finish() const {
    const std::int64_t head_size = t_.cache.format.head_size;
    const float* total = totals_;
    for (std::int64_t token = 0; token < t_.tokens; ++token) {
      for (std::int64_t head = 0; head < t_.heads; ++head, total += pitch_) {
        float* const to = t_.out + token * t_.out_token_stride + head * head_size;
        const Floats factor = splat(total[size_ + 1] == 0 ? 0 : 1 / total[size_ + 1]);
        for_each_vector(head_size, [=](std::int64_t i, auto lanes) HWY_ATTR {
          lanes.store(hn::Mul(hn::Load(kF, total + i), factor), to + i);
        });
      }
    }
  }

  const PagedQueries& t_;
  cache::Products products_;
  std::int64_t size_;
  std::int64_t pitch_;
  float* scores_;    ///< [kMaxRows][kBlockKeys]
  float* scales_;    ///< [2][kBlockKeys]: of the keys, and of the values.
  float* q_;         ///< [rows][size_]
  float* totals_;    ///< [rows][pitch_]
  float* partials_;  ///< [kMaxRows][pitch_]
  std::int64_t first_key_ = 0;
  cache::Block block_{};
};

void attend(const PagedQueries& queries, std::byte* scratch) {
  Attender(queries, scratch).attend();
}

void attend_blocks(const PagedQueries& queries, std::int64_t begin, std::int64_t end,
                   float* partials, std::byte* scratch) {
  Attender(queries, scratch).attend_blocks(begin, end, partials);
}

void merge_blocks(const PagedQueries& queries, const float* partials, std::byte* scratch) {
  Attender(queries, scratch).merge_blocks(partials);
}

constexpr PagedAttentionKernels kKernels{&Attender::scratch_bytes, &attend, &attend_blocks,
                                         &merge_blocks};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::PagedAttentionKernels& atb::kernels::paged_attention_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kKernels);
}
#endif
