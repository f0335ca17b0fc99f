#pragma once

#include <cstdint>
#include <string>

#include "atb/encoder.h"
#include "tests/models/folders.h"
#include "tests/support/tensors.h"

namespace atb::test {

/// A small BERT with random weights, and its definition in double precision.
struct TinyBert {
  static constexpr std::int64_t kHidden = 24;
  static constexpr std::int64_t kHeads = 3;
  static constexpr std::int64_t kIntermediate = 37;
  static constexpr std::int64_t kVocabulary = 50;
  static constexpr std::int64_t kPositions = 40;

  explicit TinyBert(DataType type = DataType::kF32, int layer_count = 2);

  /// Writes config.json and model.safetensors.
  void save(const Folder& folder) const;

  /// [length, kHidden]. Without `positions`, they count from 0.
  Doubles hidden_states(const TokenSequence& sequence, const Integers& positions = {}) const;
  /// x·weightᵀ + bias, with the tensors under `key`.
  Doubles linear(const Doubles& x, const std::string& key) const;
  void add_linear(const std::string& key, std::int64_t from, std::int64_t to);

  DataType dtype;
  int layers;
  Settings config;
  Weights weights;
};

/// Ids from 2 up, so that none is RoBERTa's padding.
TokenSequence random_sequence(std::int64_t length, std::uint64_t seed);

}  // namespace atb::test
