// Encoders and decoders in .atb files.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "atb/decoder.h"
#include "atb/encoder.h"
#include "graph/models/tokenizer_files.h"
#include "graph/weight_type.h"

namespace atb::models {

/// All that an Encoder keeps of its checkpoint.
struct EncoderParts {
  EncoderInfo info{};
  /// As in BertConfig.
  std::optional<std::int32_t> padding{};
  std::shared_ptr<const GraphOperation> hidden_states{};
  std::shared_ptr<const GraphOperation> embeddings{};
  /// Null without labels.
  std::shared_ptr<const GraphOperation> scores{};
  TokenizerFiles tokenizer{};
};

struct DecoderParts {
  /// Less cache_bytes_per_token.
  DecoderInfo info{};
  std::shared_ptr<const GraphOperation> graph{};
  TokenizerFiles tokenizer{};
};

/// Whether it is meant as an .atb file, and not as a folder.
bool is_model_file(const std::filesystem::path& path);

void save_model(const EncoderParts& parts, const std::filesystem::path& path);
void save_model(const DecoderParts& parts, const std::filesystem::path& path);

/// These throw unless the file's weights are already of that type.
EncoderParts load_encoder(const std::filesystem::path& path, const graph::WeightType& weights);
DecoderParts load_decoder(const std::filesystem::path& path, const graph::WeightType& weights);

}  // namespace atb::models
