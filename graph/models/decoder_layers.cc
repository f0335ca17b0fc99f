#include "graph/models/decoder_layers.h"

#include <cmath>
#include <cstring>

#include "core/fail.h"

namespace atb::models {
namespace {

using core::cat;

class Layers {
 public:
  Layers(WeightedGraph& graph, const DecoderConfig& config, const Checkpoint& weights)
      : graph_(graph),
        config_(config),
        info_(config.info),
        weights_(weights),
        hidden_(info_.hidden_size),
        table_shape_{info_.vocab_size, hidden_} {}

  void add_gpt2() {
    const std::string prefix = weights_.contains("wte.weight") ? "" : "transformer.";
    const std::string words = embed(prefix + "wte");
    const std::string places = graph_.embedding(weights_, {"position", prefix + "wpe"}, "positions",
                                                {info_.max_tokens, hidden_});
    std::string x = graph_.node("embedded", ElementwiseParam{}, {words, places});
    for (index_ = 0; index_ < info_.layers; ++index_) {
      layer_ = {cat("layer.", index_), cat(prefix, "h.", index_)};
      x = gpt2_layer(x);
    }
    x = graph_.layer_norm(weights_, {"norm", prefix + "ln_f"}, x, hidden_, config_.epsilon);
    graph_.head(weights_, head_, x, table_shape_);
  }

  void add_llama() {
    const std::string prefix = weights_.contains("embed_tokens.weight") ? "" : "model.";
    std::string x = embed(prefix + "embed_tokens");
    graph_.node("angles", config_.rope, {"positions"});
    for (index_ = 0; index_ < info_.layers; ++index_) {
      layer_ = {cat("layer.", index_), cat(prefix, "layers.", index_)};
      x = llama_layer(x);
    }
    x = graph_.rms_norm(weights_, {"norm", prefix + "norm"}, x, hidden_, config_.epsilon);
    graph_.head(weights_, head_, x, table_shape_);
  }

 private:
  Module part(const std::string& name, const std::string& key) const {
    return {layer_.name + name, layer_.key + key};
  }

  /// transformers keeps a saved head that differs from the embedding, whatever the config says.
  bool is_tied(const std::string& table_key) const {
    if (!config_.tied || !weights_.contains("lm_head.weight")) return config_.tied;
    const Tensor table = weights_.weight(table_key + ".weight", table_shape_);
    const Tensor head = weights_.weight("lm_head.weight", table_shape_);
    const auto bytes = static_cast<std::size_t>(table.size()) * size_of(table.dtype());
    return head.dtype() == table.dtype() && std::memcmp(head.data(), table.data(), bytes) == 0;
  }

  std::string embed(const std::string& key) {
    const bool only_head =
        config_.tied && !weights_.contains(key + ".weight") && weights_.contains("lm_head.weight");
    const Module table{"embedding", only_head ? "lm_head" : key};
    if (!only_head && !is_tied(key)) return graph_.embedding(weights_, table, "ids", table_shape_);
    head_ = table;
    return graph_.shared_embedding(weights_, table, "ids", table_shape_);
  }

  /// Once the last layer has cached its keys and values, only the rows that get logits matter.
  std::string needed_rows(const std::string& x) {
    return index_ + 1 < info_.layers ? x : graph_.node(x + ".rows", GatherParam{}, {x, "rows"});
  }

  std::string attend(const PagedAttentionParam& param, const std::string& q, const std::string& k,
                     const std::string& v) {
    const std::string cache =
        graph_.node(layer_.name + ".cache", CacheWriteParam{},
                    {cat("cache.", index_), k, v, "page_table", "lengths", "offsets"});
    return needed_rows(graph_.node(layer_.name + ".attention", param,
                                   {q, cache, "page_table", "lengths", "offsets"}));
  }

  std::string gpt2_layer(const std::string& input) {
    const auto linear = [&](const char* name, const char* key, const std::string& x,
                            Projection projection) {
      projection.transposed = true;
      return graph_.linear(weights_, part(name, key), x, projection);
    };
    const auto norm = [&](const char* name, const char* key, const std::string& x) {
      return graph_.layer_norm(weights_, part(name, key), x, hidden_, config_.epsilon);
    };
    std::string x = norm(".norm1", ".ln_1", input);
    x = linear(".qkv", ".attn.c_attn", x, {.from = hidden_, .to = 3 * hidden_});
    const std::vector qkv{layer_.name + ".q", layer_.name + ".k", layer_.name + ".v"};
    graph_.split(x, qkv);
    double scale = config_.scale_by_head_size ? 1 / std::sqrt(info_.head_size) : 1;
    if (config_.scale_by_layer) scale /= static_cast<double>(index_ + 1);
    x = attend({.scale = static_cast<float>(scale)}, qkv[0], qkv[1], qkv[2]);
    const std::string attended =
        linear(".out", ".attn.c_proj", x,
               {.from = hidden_, .to = hidden_, .residual = needed_rows(input)});
    x = linear(".up", ".mlp.c_fc", norm(".norm2", ".ln_2", attended),
               {.from = hidden_, .to = config_.intermediate, .activation = config_.activation});
    return linear(".down", ".mlp.c_proj", x,
                  {.from = config_.intermediate, .to = hidden_, .residual = attended});
  }

  std::string project(const std::string& letter, const std::string& x, std::int64_t heads) {
    return graph_.linear(
        weights_, part("." + letter, ".self_attn." + letter + "_proj"), x,
        {.from = hidden_, .to = heads * info_.head_size, .bias = config_.qkv_bias});
  }

  std::string rotated(const std::string& letter, std::string x, std::int64_t heads) {
    if (config_.head_norms) {
      x = graph_.node(x + ".heads", ReshapeParam{.shape = {0, heads, info_.head_size}}, {x});
      x = graph_.rms_norm(weights_, part("." + letter + ".norm", ".self_attn." + letter + "_norm"),
                          x, info_.head_size, config_.epsilon);
      x = graph_.node(x + ".flat", ReshapeParam{.shape = {0, heads * info_.head_size}}, {x});
    }
    return graph_.node(cat(layer_.name, ".", letter, ".rope"), RopeParam{.heads = heads},
                       {x, "angles"});
  }

  std::string llama_layer(const std::string& input) {
    const auto norm = [&](const char* name, const char* key, const std::string& x) {
      return graph_.rms_norm(weights_, part(name, key), x, hidden_, config_.epsilon);
    };
    std::string x = norm(".norm1", ".input_layernorm", input);
    const std::string q = rotated("q", project("q", x, info_.heads), info_.heads);
    const std::string k = rotated("k", project("k", x, info_.kv_heads), info_.kv_heads);
    const std::string v = project("v", x, info_.kv_heads);
    x = attend({.heads = info_.heads, .window = config_.windows[static_cast<std::size_t>(index_)]},
               q, k, v);
    const std::string attended = graph_.linear(weights_, part(".out", ".self_attn.o_proj"), x,
                                               {.from = info_.heads * info_.head_size,
                                                .to = hidden_,
                                                .residual = needed_rows(input),
                                                .bias = config_.out_bias});
    x = graph_.gated_linear(weights_, part(".gate_up", ".mlp.gate_proj"),
                            layer_.key + ".mlp.up_proj",
                            norm(".norm2", ".post_attention_layernorm", attended),
                            {.from = hidden_,
                             .to = config_.intermediate,
                             .activation = config_.activation,
                             .bias = config_.mlp_bias});
    return graph_.linear(weights_, part(".down", ".mlp.down_proj"), x,
                         {.from = config_.intermediate,
                          .to = hidden_,
                          .residual = attended,
                          .bias = config_.mlp_bias});
  }

  WeightedGraph& graph_;
  const DecoderConfig& config_;
  const DecoderInfo& info_;
  const Checkpoint& weights_;
  std::int64_t hidden_;
  Dims table_shape_;
  Module head_{"head", "lm_head"};
  // The layer that is being added.
  std::int64_t index_ = 0;
  Module layer_;
};

}  // namespace

std::vector<std::string> decoder_input_names(std::int64_t layers) {
  std::vector<std::string> names{"ids", "positions", "page_table", "lengths", "offsets", "rows"};
  for (std::int64_t i = 0; i < layers; ++i) names.push_back(cat("cache.", i));
  return names;
}

void add_decoder(WeightedGraph& graph, const DecoderConfig& config, const Checkpoint& weights) {
  Layers layers(graph, config, weights);
  if (config.info.family == "gpt2") {
    layers.add_gpt2();
  } else {
    layers.add_llama();
  }
}

}  // namespace atb::models
