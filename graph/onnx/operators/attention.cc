// Attention and RotaryEmbedding. Attention is spelled out, and rewritten like any model's own.
#include <limits>

#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

constexpr double kHidden = -std::numeric_limits<double>::infinity();

// [B, L, heads·D] as [B, L, heads, D].
Var split_heads(SourceNode& n, Var x, const char* attribute) {
  const auto heads = n.required<std::int64_t>(attribute);
  if (heads < 1) core::refuse(attribute, " is ", heads, ", but must be 1 or more");
  return reshape(x, Sizes{x.size(0), x.size(1), heads, {}});
}

Var merge_heads(Var x) {
  return reshape(x, Sizes{x.size(0), x.size(1), x.net().symbols().times(x.size(2), x.size(3))});
}

bool has_merged_heads(Var x) {
  if (x.rank() != 3 && x.rank() != 4)
    core::refuse(x.quoted(), " has rank ", x.rank(), ", but must have 3 or 4");
  return x.rank() == 3;
}

// Keys or values [B, kv_heads, L, D], with each head repeated for those of q that read it.
Var for_each_head(Var x, Var q) {
  if (x.size(1).is(q.size(1))) return x;
  const Var times = concat({size_of(q, 1) / size_of(x, 1), x.net().list({1, 1})}, 0);
  return reshape(expand(unsqueeze(x, Ints{2}), times),
                 Sizes{x.size(0), q.size(1), x.size(2), x.size(3)});
}

// Which keys each query may see by its position, or nothing for all.
Var visible_keys(SourceNode& n, Var q, Var k) {
  const Var keys = iota(size_of(k, 2));
  Var queries = unsqueeze(iota(size_of(q, 2)), Ints{1});
  Var visible;
  const auto require = [&](Op op, Var bound) {
    const Var holds = apply(op, {keys, bound});
    visible = visible ? apply(Op::kAnd, {visible, holds}) : holds;
  };
  if (const Var past = n.optional(4)) {
    queries = queries + size_of(past, 2);
  } else if (const Var lengths = n.optional(6)) {
    const Var ends = unsqueeze(lengths, Ints{1, 2, 3});
    queries = queries + (ends - size_of(q, 2));
    require(Op::kLess, ends);
  }
  if (n.flag("is_causal")) require(Op::kLessEqual, queries);
  if (const std::int64_t left = n.integer("left_window_size", -1); left >= 0) {
    require(Op::kGreaterEqual, queries - n.net().list({left}));
  }
  if (const std::int64_t right = n.integer("right_window_size", -1); right >= 0) {
    require(Op::kLessEqual, queries + n.net().list({right}));
  }
  return visible;
}

// What is added to the scores, or nothing.
Var bias_of(SourceNode& n, Var q, Var k) {
  const Var zero = scalar(n.net(), q.dtype(), 0);
  const Var hidden = scalar(n.net(), q.dtype(), kHidden);
  Var bias = n.optional(3);
  if (bias) {
    bias = bias.dtype() == DataType::kBool ? where(bias, zero, hidden) : cast(bias, q.dtype());
    if (!bias.size(-1).is(k.size(2))) {
      const Var pads = concat({n.net().list({0}), size_of(k, 2) - size_of(bias, -1)}, 0);
      if (pads.integers() != Ints{0, 0})
        bias = pad(bias, pads, hidden, n.net().list({-1}), PadMode::kConstant);
    }
  }
  const Var visible = visible_keys(n, q, k);
  return visible ? where(visible, bias ? bias : zero, hidden) : bias;
}

Results attention(SourceNode& n) {
  n.ignore({"softmax_precision", "q_num_heads", "kv_num_heads"});
  const auto by_head = [&](std::size_t i, const char* heads) {
    return has_merged_heads(n[i]) ? swap_axes(split_heads(n, n[i], heads), 1, 2) : n[i];
  };
  const Var q = widened(by_head(0, "q_num_heads"));
  Var k = by_head(1, "kv_num_heads");
  Var v = by_head(2, "kv_num_heads");
  if (n.optional(4) || n.optional(5)) {
    k = concat({n[4], k}, 2);
    v = concat({n[5], v}, 2);
  }

  const std::optional<float> given = n.find<float>("scale");
  const Var scale = given ? scalar(n.net(), q.dtype(), *given)
                          : apply(Op::kRsqrt, {cast(size_of(q, 3), q.dtype())});
  // The stages that the last output may show.
  Vars stages{matmul(q, swap_axes(for_each_head(widened(k), q), 2, 3)) * scale};
  const float cap = n.number("softcap", 0);
  stages.push_back(cap > 0 ? apply(Op::kTanh, {apply(Op::kDiv, stages[0], cap)}) * cap : stages[0]);
  const Var bias = bias_of(n, q, k);
  stages.push_back(bias ? stages[1] + bias : stages[1]);
  stages.push_back(softmax(stages[2], -1));

  const DataType type = n[0].dtype();
  const Var y = cast(matmul(stages[3], for_each_head(widened(v), q)), type);
  const std::int64_t shown = n.integer("qk_matmul_output_mode", 0);
  if (shown < 0 || shown >= std::ssize(stages)) unsupported("qk_matmul_output_mode = ", shown);
  return Vars{has_merged_heads(n[0]) ? merge_heads(swap_axes(y, 1, 2)) : y, k, v,
              cast(stages.begin()[shown], type)};
}

Results rotary_embedding(SourceNode& n) {
  n.ignore({"num_heads"});
  const bool merged = has_merged_heads(n[0]);
  const Var x = merged ? split_heads(n, n[0], "num_heads") : swap_axes(n[0], 1, 2);
  const std::int64_t part = n.integer("rotary_embedding_dim", 0);
  const Size rotated = part != 0 ? Size(part) : x.size(3);
  if (n.net().symbols().times(n[1].size(-1), 2).differs(rotated)) {
    core::refuse("the last axis of ", n[1].quoted(), " must be half of ", rotated.factor,
                 ", the size that is rotated");
  }
  const Var positions = n.optional(3);
  const auto rows = [&](Var table) { return positions ? gather(table, positions, 0) : table; };
  const Var y = rope(x, rows(n[1]), rows(n[2]), n.flag("interleaved"));
  return merged ? merge_heads(y) : swap_axes(y, 1, 2);
}

}  // namespace

void add_attention_converters(Converters& table) {
  table["Attention"] = attention;
  table["RotaryEmbedding"] = rotary_embedding;
}

}  // namespace atb::graph::onnx
