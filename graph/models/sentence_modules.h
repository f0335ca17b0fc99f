#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "atb/encoder.h"
#include "atb/infer_op_params.h"
#include "graph/models/json.h"
#include "graph/models/weighted_graph.h"

namespace atb::models {

/// What sentence-transformers puts around a transformer: modules.json and the files that it leads
/// to, in the old form and the new. A folder without them gets that library's defaults.
class SentenceModules {
 public:
  explicit SentenceModules(const std::filesystem::path& folder);

  /// Where config.json, the weights and the tokeniser are.
  const std::filesystem::path& transformer_folder() const { return transformer_folder_; }

  /// Fills in the fields that are for the tokeniser. `info.max_tokens` must be set.
  void describe_texts(EncoderInfo& info) const;

  /// From the hidden states and "offsets" to the embeddings. Returns their width.
  std::int64_t add_embedding(WeightedGraph& graph, const std::string& hidden_states,
                             std::int64_t hidden_size) const;

  /// What a cross-encoder with this config.json applies to its logits.
  Activation score_activation(const Json& config, std::int64_t labels) const;

 private:
  enum class Kind : std::uint8_t { kTransformer, kPooling, kDense, kNormalize, kDropout };
  struct Stage {
    Kind kind;
    std::filesystem::path folder;
  };

  void read_modules(const std::filesystem::path& folder, const Json& modules);

  std::filesystem::path transformer_folder_;
  Json model_config_;
  Json transformer_config_;
  Json pooling_config_;
  /// Those that follow the pooling.
  std::vector<Stage> stages_;
};

}  // namespace atb::models
