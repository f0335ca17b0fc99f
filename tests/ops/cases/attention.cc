#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/ops/cases/hooks.h"
#include "tests/ops/table.h"

namespace atb::test {
namespace {

/// One query against the keys that it may see.
struct Query {
  const double* q;
  std::int64_t d;
  std::int64_t dv;
  double scale;

  struct Key {
    const double* k;
    const double* v;
    double bias;
  };
  std::vector<Key> keys{};

  void attend(std::vector<Estimate>& y) const;
};

void Query::attend(std::vector<Estimate>& y) const {
  std::vector<Estimate> scores;
  double highest = -kInf;
  for (const Key& key : keys) {
    double dot = 0;
    double magnitude = 0;
    for (std::int64_t i = 0; i < d; ++i) {
      dot += q[i] * key.k[i];
      magnitude += std::fabs(q[i] * key.k[i]);
    }
    const double score = scale * dot + key.bias;
    scores.push_back(
        {score, sum_error(d + 4, std::abs(scale) * magnitude) + 2 * kRounding * std::abs(score)});
    highest = max_or_nan(highest, score);
  }
  const std::size_t first = y.size();
  y.resize(first + dv);
  if (highest == -kInf) return;

  // An error in a score is a relative error in its weight, and through the total in all the others.
  double total = 0;
  double total_error = 0;
  for (Estimate& score : scores) {
    const double gap = highest - score.value;
    const double weight = std::exp(-gap);
    const double relative = score.error + 2 * (kFunctionError + kRounding * gap);
    score = {weight, weight == 0 ? 0 : weight * relative};
    total += score.value;
    total_error += score.error;
  }
  const double shared = total_error / total + 2 * sum_error(std::ssize(keys), 1);
  Estimate* row = y.data() + first;
  for (std::size_t j = 0; j < keys.size(); ++j) {
    const double weight = scores[j].value / total;
    const double error = scores[j].error / total + weight * shared;
    const double* v = keys[j].v;
    for (std::int64_t i = 0; i < dv; ++i) {
      row[i].value += weight * v[i];
      row[i].error += error * std::fabs(v[i]);
    }
  }
}

/// What the mask adds to the score at (sequence, head, query, key).
class Mask {
 public:
  explicit Mask(const Tensor& mask) {
    if (!mask.defined()) return;
    values_ = to_doubles(mask);
    if (mask.dtype() == kBool) {
      for (double& value : values_) value = value != 0 ? 0 : -kInf;
    }
    const Dims shape = broadcast(mask.shape(), {1, 1, 1, 1});
    strides_ = row_major_strides(shape);
    for (std::size_t axis = 0; axis < shape.size(); ++axis) {
      if (shape[axis] == 1) strides_[axis] = 0;
    }
  }

  double at(std::int64_t s, std::int64_t h, std::int64_t i, std::int64_t j) const {
    return values_.at(s * strides_[0] + h * strides_[1] + i * strides_[2] + j * strides_[3]);
  }

 private:
  Doubles values_ = {0};
  Dims strides_ = {0, 0, 0, 0};
};

Outputs attention(const AttentionParam& param, const Inputs& in) {
  const auto width = [&](int i) { return count_of(part_of(in[i].shape(), 1, in[i].rank())); };
  const std::int64_t tokens = in[0].shape()[0];
  const std::int64_t heads =
      in[0].rank() == 3 ? in[0].shape()[1] : std::max<std::int64_t>(param.heads, 1);
  const std::int64_t d = width(0) / heads;
  const std::int64_t kv_heads = in[1].rank() == 3 ? in[1].shape()[1] : width(1) / d;
  const std::int64_t dv = width(2) / kv_heads;
  double scale = param.scale ? *param.scale : 1 / std::sqrt(static_cast<double>(d));
  if (!param.score_hook.empty()) scale = hooked_score(scale, 0, 0, 0);  // It is linear.

  const Tensor& key_offsets = in[4].defined() ? in[4] : in[3];
  const Integers q_at = in[3].defined() ? to_integers(in[3]) : Integers{0, tokens};
  const Integers k_at =
      key_offsets.defined() ? to_integers(key_offsets) : Integers{0, in[1].shape()[0]};
  const Doubles q = to_doubles(in[0]);
  const Doubles k = to_doubles(in[1]);
  const Doubles v = to_doubles(in[2]);
  const Mask mask(in[5]);

  std::vector<Estimate> y;
  for (std::int64_t s = 0; s + 1 < std::ssize(q_at); ++s) {
    for (std::int64_t token = q_at[s]; token < q_at[s + 1]; ++token) {
      const std::int64_t later_queries = q_at[s + 1] - 1 - token;
      const std::int64_t end = k_at[s + 1] - (param.causal ? later_queries : 0);
      const std::int64_t position = k_at[s + 1] - k_at[s] - 1 - later_queries;
      for (std::int64_t h = 0; h < heads; ++h) {
        Query query{q.data() + (token * heads + h) * d, d, dv, scale};
        for (std::int64_t key = k_at[s]; key < end; ++key) {
          const std::int64_t row = key * kv_heads + h / (heads / kv_heads);
          const std::int64_t at = key - k_at[s];
          double bias = mask.at(s, h, token - q_at[s], at);
          if (in[5].dtype() == kBool && bias != 0) continue;
          if (!param.mask_hook.empty() && hook_hides(h, at)) continue;
          if (!param.score_hook.empty()) bias += hooked_score(0, h, position, at);
          query.keys.push_back({k.data() + row * d, v.data() + row * dv, bias});
        }
        query.attend(y);
      }
    }
  }
  const Dims shape = in[0].rank() == 3 ? Dims{tokens, heads, dv} : Dims{tokens, heads * dv};
  return {within(in[0].dtype(), shape, y)};
}

/// A padded batch, as the unpadded sequences that it stands for.
Outputs padded(const AttentionParam& param, const Inputs& in) {
  std::int64_t count = in[5].rank() == 4 ? in[5].shape()[0] : 1;
  for (const int i : {0, 1, 2}) count = in[i].shape()[0] == 1 ? count : in[i].shape()[0];
  Inputs flat = in;
  for (const int i : {0, 1, 2}) {
    const Dims& shape = in[i].shape();
    // A single sequence's elements repeat.
    flat[i] =
        from_doubles(in[i].dtype(), {count * shape[1], shape[2], shape[3]}, to_doubles(in[i]));
  }
  for (const int i : {0, 1}) flat[3 + i] = offsets_of(Integers(count, in[i].shape()[1]));
  Outputs y = attention(param, flat);
  y[0].desc.shape = {count, in[0].shape()[1], in[0].shape()[2], in[2].shape()[3]};
  return y;
}

struct Shape {
  Integers lengths{};
  /// Empty means the same as `lengths`, without kv_offsets.
  Integers kv_lengths{};
  std::int64_t heads = 2;
  std::int64_t kv_heads = 2;
  std::int64_t d = 8;
  std::int64_t dv = 8;
  DataType q_type = kF32;
  DataType kv_type = kF32;
};

Inputs inputs_for(Table& t, const Shape& s, const Tensor& mask = {}) {
  const auto sum = [](const Integers& all) { return std::reduce(all.begin(), all.end()); };
  const std::int64_t keys = sum(s.kv_lengths.empty() ? s.lengths : s.kv_lengths);
  return {t.random(s.q_type, {sum(s.lengths), s.heads, s.d}),
          t.random(s.kv_type, {keys, s.kv_heads, s.d}),
          t.random(s.kv_type, {keys, s.kv_heads, s.dv}),
          offsets_of(s.lengths),
          s.kv_lengths.empty() ? Tensor() : offsets_of(s.kv_lengths),
          mask};
}

void add_causal_and_not(Table& t, const Inputs& inputs) {
  t.add(attention, {}, inputs);
  t.add(attention, {.causal = true}, inputs);
}

void add_shapes(Table& t) {
  const std::vector<Shape> shapes = {
      {.lengths = {1}},
      {.lengths = {5, 1, 17, 2}},
      {.lengths = {0, 3, 0, 0, 7, 0}},
      {.lengths = {0}},
      {.lengths = {}},
      {.lengths = {15, 16, 17, 33}, .d = 32, .dv = 32},
      {.lengths = {63, 64, 65}, .heads = 1, .kv_heads = 1},
      {.lengths = {131, 128}, .heads = 1, .kv_heads = 1, .d = 16, .dv = 16},
      {.lengths = {261}, .heads = 2, .kv_heads = 1},
      {.lengths = {9, 20}, .d = 1, .dv = 1},
      {.lengths = {9, 20}, .d = 7, .dv = 19},
      {.lengths = {9, 20}, .d = 67, .dv = 3},
      {.lengths = {7}, .d = 300, .dv = 530},
      {.lengths = {4}, .dv = 0},
      {.lengths = {9, 20}, .heads = 6, .kv_heads = 2},
      {.lengths = {9, 20}, .heads = 5, .kv_heads = 1},
      {.lengths = {1, 1, 1}, .kv_lengths = {600, 1, 70}, .heads = 4},
      {.lengths = {3, 20, 0, 4}, .kv_lengths = {140, 7, 5, 0}},
      {.lengths = {3}, .kv_lengths = {0}},
  };
  for (const Shape& shape : shapes) add_causal_and_not(t, inputs_for(t, shape));
  for (const DataType q : kFloats) {
    for (const DataType kv : kFloats) {
      t.add(attention, {}, inputs_for(t, {.lengths = {19, 3}, .d = 9, .q_type = q, .kv_type = kv}));
    }
  }
  t.add(attention, {}, {t.random({5, 8}), t.random(kF16, {5, 8}), t.random(kBf16, {5, 3})});
  add_causal_and_not(t, {t.random({5, 2, 8}), t.random({19, 2, 8}), t.random({19, 2, 3})});
  // Merged axes.
  t.add(attention, {.heads = 4}, {t.random({9, 32}), t.random({9, 16}), t.random({9, 6})});
  t.add(attention, {.heads = 4, .kv_heads = 2},
        {t.random({9, 32}), t.random({9, 2, 8}), t.random({9, 6}), offsets_of({4, 5})});
  t.add(attention, {}, {t.random({9, 4, 8}), t.random({9, 8}), t.random({9, 1, 5})});
}

void add_masks(Table& t) {
  const Shape ragged = {.lengths = {5, 0, 19}, .kv_lengths = {21, 2, 6}, .heads = 4};
  for (const Dims& shape : std::vector<Dims>{{},
                                             {21},
                                             {19, 1},
                                             {19, 21},
                                             {4, 1, 21},
                                             {3, 1, 1, 21},
                                             {3, 4, 19, 21},
                                             {3, 1, 24, 32}}) {
    add_causal_and_not(t, inputs_for(t, ragged, t.bits(kBool, shape)));
    add_causal_and_not(t, inputs_for(t, ragged, t.random(shape)));
  }
  for (const DataType type : kFloats) {
    const Doubles pattern = {0, -kInf, 1.5, -60000, -kInf};
    t.add(attention, {}, inputs_for(t, ragged, from_doubles(type, {19, 21}, pattern)));
    t.add(attention, {}, inputs_for(t, ragged, from_doubles(type, {19, 1}, pattern)));
  }
  const double lowest = std::numeric_limits<float>::lowest();
  t.add(attention, {}, inputs_for(t, ragged, from_doubles(kF32, {21}, {lowest, 0, lowest})));
  // Whole blocks of keys are hidden before, and after, the few that are not.
  for (const std::size_t visible : {0, 290}) {
    Doubles window(300, 0);
    std::fill_n(window.begin() + static_cast<std::ptrdiff_t>(visible), 10, 1);
    const Tensor mask = from_doubles(kBool, {300}, window);
    add_causal_and_not(t, inputs_for(t, {.lengths = {20}, .kv_lengths = {300}}, mask));
  }
}

void add_hooks(Table& t) {
  const Shape ragged = {.lengths = {5, 0, 70}, .kv_lengths = {140, 2, 70}, .heads = 4};
  for (const Tensor& mask : {Tensor(), t.random({70, 140})}) {
    const Inputs inputs = inputs_for(t, ragged, mask);
    t.add(attention, {.score_hook = kScoreHook}, inputs);
    t.add(attention, {.mask_hook = kMaskHook}, inputs);
    t.add(attention, {.causal = true, .score_hook = kScoreHook, .mask_hook = kMaskHook}, inputs);
  }
}

void add_extremes(Table& t) {
  for (const float scale : {0.0F, 1.0F, -0.5F, 40.0F}) {
    t.add(attention, {.scale = scale}, inputs_for(t, {.lengths = {3}, .kv_lengths = {270}}));
  }
  // A NaN reaches the queries that attend to it, and no other sequence or head.
  for (const int input : {0, 1, 2}) {
    Inputs inputs = inputs_for(t, {.lengths = {3, 5, 4}});
    inputs[input] = t.random_with({12, 2, 8}, 5 * 16 + 9, kNan);
    add_causal_and_not(t, inputs);
  }
  // Nor does a later token's infinite value reach the causal queries before it.
  for (const Tensor& mask : {Tensor(), t.random({90, 90}), from_doubles(kBool, {90, 1}, {1, 0})}) {
    Inputs inputs = inputs_for(t, {.lengths = {90}}, mask);
    inputs[2] = t.random_with({90, 2, 8}, 70 * 16 + 3, kInf);
    t.add(attention, {.causal = true}, inputs);
  }
  // Nor does a key or value that a boolean mask hides, such as an unused slot of a cache.
  for (const int input : {1, 2}) {
    Inputs inputs = inputs_for(t, {.lengths = {90}}, from_doubles(kBool, {90}, {1, 0, 1}));
    inputs[input] = t.random_with({90, 2, 8}, 70 * 16 + 3, kNan);
    add_causal_and_not(t, inputs);
  }
  t.add(attention, {}, inputs_for(t, {.lengths = {5}}, t.random_with({5, 5}, 7, kNan)));
}

void add_padded(Table& t) {
  const auto add = [&](const Dims& q, const Dims& kv, const Tensor& mask = {}) {
    for (const bool causal : {false, true}) {
      t.add(padded, {.causal = causal},
            {t.random(q), t.random(kv), t.random(kv), Tensor(), Tensor(), mask});
    }
  };
  add({3, 5, 4, 8}, {3, 7, 2, 8});
  add({2, 70, 2, 8}, {2, 90, 2, 8}, t.random({2, 1, 70, 90}));
  add({2, 70, 2, 8}, {2, 90, 2, 8}, from_doubles(kF32, {70, 90}, {0}));
  add({2, 9, 2, 8}, {1, 70, 1, 8}, from_doubles(kF32, {2, 1, 1, 70}, {0, 0, -kInf}));
  add({1, 3, 2, 8}, {1, 3, 2, 8}, from_doubles(kBool, {4, 1, 1, 3}, {1, 0, 1, 1, 1}));
  add({0, 3, 2, 8}, {0, 3, 2, 8});
  add({2, 0, 2, 8}, {2, 3, 2, 8});
  add({2, 3, 2, 8}, {2, 0, 2, 8});

  const AttentionParam plain;
  const Tensor x = t.random({2, 6, 4, 8});
  t.refuse(plain, {x, x, t.random({12, 4, 8})}, {"'v'", "four axes"});
  t.refuse(plain, {x, t.random({3, 6, 4, 8}), x}, {"'k'", "1 or 2 sequences"});
  t.refuse(plain, {x, x, x, offsets_of({6, 6})}, {"no offsets"});
  t.refuse(plain, {x, x, x, Tensor(), Tensor(), t.random({7, 6})}, {"mask", "[2, 4, 6, 6]"});
}

void add_bad_calls(Table& t) {
  const AttentionParam plain;
  const Tensor x = t.random({6, 4, 8});
  const Tensor two = offsets_of({2, 4});
  t.refuse(plain, {t.random({8}), x, x}, {"'q'", "[8]"});
  t.refuse(plain, {x, t.random({6, 4, 7}), x}, {"'k'", "[6, 4, 7]", "8"});
  t.refuse(plain, {x, x, t.random({5, 4, 8})}, {"'v'", "[5, 4, 8]"});
  t.refuse(plain, {x, x, t.random({6, 2, 8})}, {"'v'", "[6, 2, 8]"});
  t.refuse(plain, {x, t.random({6, 3, 8}), t.random({6, 3, 8})}, {"heads", "4", "3"});
  t.refuse(AttentionParam{.heads = 2}, {x, x, x}, {"heads", "2", "[6, 4, 8]"});
  t.refuse(AttentionParam{.kv_heads = 2}, {x, x, x}, {"heads", "2", "[6, 4, 8]"});
  t.refuse(AttentionParam{.heads = 5}, {t.random({6, 32}), x, x}, {"heads", "5", "[6, 32]"});
  t.refuse(AttentionParam{.heads = -1}, {x, x, x}, {"heads", "-1"});
  t.refuse(plain, {x, x, x, list({0, 6}, kI64)}, {"offsets", "i64", "i32"});
  t.refuse(plain, {x, x, x, list({})}, {"offsets", "[0]"});
  t.refuse(plain, {x, x, x, two, offsets_of({6})}, {"kv_offsets", "[2]"});
  t.refuse(plain, {x, x, x, two, Tensor(), t.random({3, 6, 6})}, {"mask", "[3, 6, 6]"});
  t.refuse(plain, {x, x, x, two, Tensor(), t.random({3, 1, 6, 6})}, {"mask", "[3, 1, 6, 6]"});
  t.refuse(plain, {x, x, x, two, Tensor(), t.random(kI32, {6, 6})}, {"mask", "i32"});

  t.refuse(plain, {x, x, x, list({1, 6})}, {"offsets", "1"}).bad_index = true;
  t.refuse(plain, {x, x, x, list({0, 2, 7})}, {"offsets", "7", "6"}).bad_index = true;
  t.refuse(plain, {x, x, x, list({0, 2, 5})}, {"offsets", "5", "6"}).bad_index = true;
  t.refuse(plain, {x, x, x, list({0, 4, 2, 6})}, {"offsets", "2"}).bad_index = true;
  t.refuse(plain, {x, x, x, two, list({0, -3, 6})}, {"kv_offsets", "-3"}).bad_index = true;
  t.refuse(plain, {x, x, x, two, Tensor(), t.random({3, 4})}, {"mask", "4"}).bad_index = true;
  t.refuse(plain, {x, x, x, two, Tensor(), t.random({4, 3})}, {"mask", "4"}).bad_index = true;
}

void fill(Table& t) {
  add_shapes(t);
  add_masks(t);
  add_hooks(t);
  add_extremes(t);
  add_padded(t);
  add_bad_calls(t);
}

const Family kFamily("attention", fill);

}  // namespace
}  // namespace atb::test
