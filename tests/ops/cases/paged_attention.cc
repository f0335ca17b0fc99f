// CacheWrite and PagedAttention.
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

#include "atb/kv_cache.h"
#include "tests/ops/cases/hooks.h"
#include "tests/ops/table.h"

namespace atb::test {
namespace {

constexpr std::array kCacheTypes = {kF32, kF16, kBf16, kI8};

/// One token's key or value in a contiguous cache, found as kernels/kv_cache.h describes.
class Slot {
 public:
  Slot(const Tensor& cache, std::int64_t size, std::int64_t page, std::int64_t head,
       std::int64_t position, bool is_value) {
    const Dims& shape = cache.shape();
    const std::int64_t padded = (size + 15) / 16 * 16;
    const std::int64_t lane = position % 16;
    const std::int64_t group =
        ((page * shape[1] + head) * shape[2] + position % shape[2] - lane) * shape[3];
    elements_ = is_value ? view(cache, {size}, {1}, group + (16 + lane) * padded)
                         : view(cache, {size}, {16}, group + lane);
    if (cache.dtype() == kI8) {
      scale_ = cache.data<std::int8_t>() + group + 32 * padded + 4 * (is_value ? 16 + lane : lane);
    }
  }

  void write(Doubles values) const {
    if (scale_ != nullptr) {
      float range = 0;
      for (const double value : values)
        range = std::max(range, std::fabs(static_cast<float>(value)));
      for (double& value : values) {
        value = range == 0 ? 0 : std::nearbyint(static_cast<float>(value) * (127 / range));
      }
      range /= 127;
      std::memcpy(scale_, &range, sizeof range);
    }
    copy_elements(from_doubles(elements_.dtype(), elements_.shape(), values), elements_);
  }

  Doubles read() const {
    float scale = 1;
    if (scale_ != nullptr) std::memcpy(&scale, scale_, sizeof scale);
    Doubles values = to_doubles(elements_);
    for (double& value : values) value *= scale;
    return values;
  }

 private:
  Tensor elements_;
  std::int8_t* scale_ = nullptr;
};

/// Calls f(row, position, the sequence's pages) for each new token.
template <class F>
void for_each_token(const Tensor* three, std::int64_t tokens, const F& f) {
  const Integers lengths = to_integers(three[1]);
  const Integers offsets = three[2].defined() ? to_integers(three[2]) : Integers{0, tokens};
  for (std::int64_t s = 0; s < std::ssize(lengths); ++s) {
    const Integers pages = to_integers(rows_of(three[0], s, s + 1));
    for (std::int64_t row = offsets[s]; row < offsets[s + 1]; ++row) {
      f(row, lengths[s] - offsets[s + 1] + row, pages);
    }
  }
}

Outputs cache_write(const CacheWriteParam& /*param*/, const Inputs& in) {
  const Tensor cache = clone(in[0]);
  const std::int64_t tokens = in[1].shape()[0];
  const std::int64_t heads = cache.shape()[1];
  for (const bool is_value : {false, true}) {
    const Doubles rows = to_doubles(in[is_value ? 2 : 1]);
    for_each_token(
        &in[3], tokens, [&](std::int64_t row, std::int64_t position, const Integers& pages) {
          const std::int64_t size = in[1].size() / tokens / heads;
          for (std::int64_t head = 0; head < heads; ++head) {
            const auto first = rows.begin() + (row * heads + head) * size;
            Slot(cache, size, pages[position / cache.shape()[2]], head, position, is_value)
                .write({first, first + size});
          }
        });
  }
  return {exactly(cache)};
}

/// softmax(scores)·values, where each score may be off by `score_error`.
void append_average(const Doubles& scores, const std::vector<Doubles>& values, double score_error,
                    std::vector<Estimate>& y) {
  const double greatest = *std::ranges::max_element(scores);
  if (greatest == -kInf) return y.resize(y.size() + values[0].size());
  Doubles weights;
  for (const double score : scores) weights.push_back(std::exp(score - greatest));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (std::size_t d = 0; d < values[0].size(); ++d) {
    double sum = 0;
    double magnitude = 0;
    for (std::size_t key = 0; key < values.size(); ++key) {
      sum += weights[key] / total * values[key][d];
      magnitude += weights[key] / total * std::fabs(values[key][d]);
    }
    y.push_back({sum, sum_error(std::ssize(values), 2 * magnitude) +
                          2 * (score_error + kFunctionError) * magnitude});
  }
}

Outputs paged_attention(const PagedAttentionParam& p, const Inputs& in) {
  const Tensor cache = clone(in[1]);
  const Doubles q = to_doubles(in[0]);
  const std::int64_t tokens = in[0].shape()[0];
  const std::int64_t kv_heads = cache.shape()[1];
  const std::int64_t heads = in[0].rank() == 3 ? in[0].shape()[1]
                             : p.heads > 0     ? p.heads
                                               : kv_heads;
  const std::int64_t size = in[0].shape().back() / (in[0].rank() == 3 ? 1 : heads);
  const Doubles slopes = values_as(in[5], {heads});
  const double scale = p.scale ? *p.scale : 1 / std::sqrt(size);
  std::vector<Estimate> y;
  for_each_token(
      &in[2], tokens, [&](std::int64_t row, std::int64_t position, const Integers& pages) {
        const std::int64_t first =
            p.window > 0 ? std::max<std::int64_t>(position + 1 - p.window, 0) : 0;
        std::vector<Doubles> keys;
        std::vector<Doubles> values;
        for (std::int64_t head = 0; head < heads; ++head) {
          if (head % (heads / kv_heads) == 0) {
            keys = values = {};
            for (std::int64_t at = first; at <= position; ++at) {
              const std::int64_t page = pages[at / cache.shape()[2]];
              keys.push_back(Slot(cache, size, page, head * kv_heads / heads, at, false).read());
              values.push_back(Slot(cache, size, page, head * kv_heads / heads, at, true).read());
            }
          }
          Doubles scores;
          double error = 0;
          for (const Doubles& key : keys) {
            double dot = 0;
            double magnitude = 0;
            for (std::int64_t d = 0; d < size; ++d) {
              const double term = scale * q[(row * heads + head) * size + d] * key[d];
              dot += term;
              magnitude += std::fabs(term);
            }
            if (p.soft_cap) dot = *p.soft_cap * std::tanh(dot / *p.soft_cap);
            const std::int64_t at = first + std::ssize(scores);
            dot -= slopes[head] * static_cast<double>(position - at);
            if (!p.score_hook.empty()) dot = hooked_score(dot, head, position, at);
            error = std::max(error, sum_error(size, magnitude) + kFunctionError * std::fabs(dot));
            scores.push_back(!p.mask_hook.empty() && hook_hides(head, at) ? -kInf : dot);
          }
          append_average(scores, values, error, y);
        }
      });
  return {within(in[0].dtype(), in[0].shape(), y)};
}

struct Batch {
  Integers cached;
  Integers added;
  std::int64_t heads = 2;
  std::int64_t kv_heads = 1;
  std::int64_t size = 8;
  DataType type = kF32;
  std::int64_t page_tokens = 16;

  std::int64_t tokens() const {
    return std::accumulate(added.begin(), added.end(), std::int64_t{0});
  }

  /// The cache, page table, lengths and offsets. Pages are in falling order, unneeded entries are
  /// −1, and unused slots are NaN. `fill` stores random keys and values for every token.
  Inputs tensors(Table& t, bool fill) const {
    Integers lengths;
    for (std::size_t s = 0; s < added.size(); ++s) lengths.push_back(cached[s] + added[s]);
    const std::int64_t count = std::ssize(lengths);
    const std::int64_t width = *std::ranges::max_element(lengths) / page_tokens + 1;
    const Tensor cache =
        Tensor::empty(type, kv_cache_shape({type, count * width, kv_heads, size, page_tokens}));
    std::memset(cache.data(), 0xFF, cache.size() * size_of(type));
    Integers table;
    for (std::int64_t i = 0; i < count * width; ++i) {
      table.push_back(i % width * page_tokens < lengths[i / width] ? count * width - 1 - i : -1);
    }
    Inputs all{cache, from_integers(kI32, {count, width}, table), list(lengths), offsets_of(added)};
    if (fill) {
      const Dims shape{std::accumulate(lengths.begin(), lengths.end(), std::int64_t{0}), kv_heads,
                       size};
      all[0] = cache_write({}, {cache, t.random(shape), t.random(shape), all[1], all[2],
                                offsets_of(lengths)})[0]
                   .exact;
    }
    return all;
  }

  Inputs for_attention(Table& t, DataType q_type = kF32) const {
    Inputs inputs = tensors(t, true);
    inputs.insert(inputs.begin(), t.random(q_type, {tokens(), heads, size}));
    return inputs;
  }

  Inputs for_write(Table& t, DataType row_type = kF32) const {
    Inputs inputs = tensors(t, false);
    inputs.insert(inputs.begin() + 1, {t.random(row_type, {tokens(), kv_heads, size}),
                                       t.random(row_type, {tokens(), kv_heads * size})});
    return inputs;
  }
};

Inputs with(Inputs inputs, std::size_t i, const Tensor& tensor) {
  inputs.resize(std::max(inputs.size(), i + 1));
  inputs[i] = tensor;
  return inputs;
}

/// For both operators. The page table is input `at`, and the cache has 6 pages of 16.
template <class P>
void refuse_bad_sequences(Table& t, const Inputs& good, std::size_t at) {
  t.refuse(P{}, with(good, at, list({0, 1})), {"page_table", "[2, width]"});
  t.refuse(P{}, with(good, at + 1, list({1})), {"lengths", "[2]"});
  t.refuse(P{}, with(good, at + 2, {}), {"page_table", "without offsets"});
  const auto bad_index = [&](std::size_t i, const Tensor& tensor,
                             const std::vector<std::string>& parts) {
    t.refuse(P{}, with(good, i, tensor), parts).bad_index = true;
  };
  bad_index(at, from_integers(kI32, {2, 3}, {0, -1, -1, 1, 2, 6}), {"page_table", "6 at [1, 2]"});
  bad_index(at, from_integers(kI32, {2, 3}, {-1, 0, 0, 1, 2, 3}), {"page_table", "-1 at [0, 0]"});
  bad_index(at + 1, list({1, 33}), {"lengths", "2 new tokens"});
  bad_index(at + 1, list({2, 49}), {"lengths", "49", "3 pages of 16"});
  bad_index(at + 2, list({0, 4, 3}), {"offsets", "4"});
}

void fill_writes(Table& t) {
  for (const DataType type : kCacheTypes) {
    for (const std::int64_t size : {1, 16, 37, 130}) {
      t.add(cache_write, {}, Batch{{0, 15, 3, 31}, {5, 19, 0, 1}, 0, 2, size, type}.for_write(t));
    }
    t.add(cache_write, {}, Batch{{40}, {70}, 0, 3, 64, type, 48}.for_write(t));
    t.add(cache_write, {},
          with(Batch{{1}, {2}, 0, 1, 8, type}.for_write(t), 1, Tensor::zeros(kF32, {2, 8})));
  }
  for (const DataType type : kFloats) {
    t.add(cache_write, {}, with(Batch{{3}, {2}}.for_write(t, type), 5, {}));
  }
  t.add(cache_write, {}, Batch{{3}, {0}}.for_write(t));

  const CacheWriteParam plain;
  const Inputs good = Batch{{0, 32}, {2, 1}}.for_write(t);
  t.refuse(plain, with(good, 0, t.random({6, 1, 15, 32})), {"cache", "kv_cache_shape"});
  t.refuse(plain, with(good, 0, t.random({0, 1, 16, 32})), {"cache", "no pages"});
  t.refuse(plain, with(good, 1, t.random({3, 17})), {"size 17", "64", "[6, 1, 16, 32]"});
  t.refuse(plain, with(good, 2, t.random({2, 8})), {"v", "[2, 8]", "rows"});
  refuse_bad_sequences<CacheWriteParam>(t, good, 3);
}

void fill_attention(Table& t) {
  const auto add = [&](const PagedAttentionParam& param, Inputs inputs) {
    t.add(paged_attention, param, std::move(inputs));
  };
  for (const DataType type : kCacheTypes) {
    for (const std::int64_t heads : {1, 2, 3, 4, 5, 6, 7}) {
      add({}, Batch{{69}, {1}, heads, 1, heads % 2 == 0 ? 80 : 21, type}.for_attention(t));
    }
    add({}, Batch{{0, 125, 9, 300}, {11, 6, 0, 1}, 4, 2, 16, type, 32}.for_attention(t));
    add({.window = 100}, Batch{{220}, {12}, 1, 1, 5, type}.for_attention(t));
  }
  // Few tokens with many keys, whose blocks threads share out.
  add({}, Batch{{700}, {1}, 3, 1, 32}.for_attention(t));
  add({.window = 300}, Batch{{510, 3}, {3, 1}, 2, 2, 16, kF16}.for_attention(t));
  for (const std::int64_t window :
       {std::int64_t{1}, std::int64_t{3}, std::int64_t{17}, INT64_MAX}) {
    add({.window = window}, Batch{{110, 0}, {55, 3}, 1, 1, 4}.for_attention(t));
  }
  add({}, Batch{{2}, {2}, 50, 1, 3}.for_attention(t));
  for (const DataType type : kFloats) {
    const Inputs inputs = Batch{{130}, {3}, 4, 2}.for_attention(t, type);
    add({.scale = 0.7F, .soft_cap = 1.5F}, with(inputs, 4, {}));
    add({.heads = 4, .soft_cap = 3},
        with(with(inputs, 0, t.random(type, {3, 32})), 5, t.random(type, {4}, 0, 0.2)));
  }
  add({}, with(Batch{{5}, {2}, 2, 2}.for_attention(t), 0, t.random({2, 16})));
  add({}, Batch{{3}, {0}}.for_attention(t));
  for (const Batch& batch : {Batch{{0, 125, 300}, {11, 6, 1}, 4, 2}, Batch{{700}, {1}, 3, 1, 32}}) {
    const Inputs inputs = with(batch.for_attention(t), 5, t.random(kF32, {batch.heads}, 0, 0.2));
    add({.soft_cap = 2, .score_hook = kScoreHook}, inputs);
    add({.mask_hook = kMaskHook}, inputs);
    add({.window = 1, .score_hook = kScoreHook, .mask_hook = kMaskHook}, inputs);
  }
  // The pages before a window may have been given back.
  add({.window = 9},
      with(Batch{{40}, {1}}.for_attention(t), 2, from_integers(kI32, {1, 3}, {-1, 99, 0})));

  using Param = PagedAttentionParam;
  const Inputs good = Batch{{0, 32}, {2, 1}}.for_attention(t);
  t.refuse(Param{.heads = -1}, good, {"heads", "-1"});
  t.refuse(Param{.scale = std::nanf("")}, good, {"scale", "finite"});
  t.refuse(Param{.window = -1}, good, {"window", "-1"});
  t.refuse(Param{.soft_cap = 0}, good, {"soft_cap", "above 0"});
  t.refuse(Param{}, with(good, 1, t.random({6, 3, 16, 32})), {"2 heads", "3 heads"});
  t.refuse(Param{}, with(good, 1, t.random(kI8, {6, 1, 16, 32})), {"i8", "40"});
  t.refuse(Param{}, with(good, 5, t.random({3})), {"slopes", "[2]"});
  refuse_bad_sequences<Param>(t, good, 2);
}

const Family kWrites("cache_write", fill_writes);
const Family kAttention("paged_attention", fill_attention);

}  // namespace
}  // namespace atb::test
