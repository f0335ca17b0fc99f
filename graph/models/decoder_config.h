// What config.json says about a decoder.
#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "atb/decoder.h"
#include "atb/infer_op_params.h"

namespace atb::models {

struct DecoderConfig {
  /// Less what depends on the options.
  DecoderInfo info;
  std::int64_t intermediate = 0;
  float epsilon = 0;
  Activation activation = Activation::kNone;
  /// The output head is the embedding table.
  bool tied = false;

  // For GPT-2.
  bool scale_by_head_size = true;
  bool scale_by_layer = false;

  // For the others.
  RopeTableParam rope{};
  bool qkv_bias = false;
  bool out_bias = false;
  bool mlp_bias = false;
  bool head_norms = false;
  /// For each layer, as PagedAttentionParam::window.
  std::vector<std::int64_t> windows{};
};

/// Reads config.json and generation_config.json, and refuses any setting that would change what is
/// computed here.
DecoderConfig read_decoder_config(const std::filesystem::path& folder);

}  // namespace atb::models
