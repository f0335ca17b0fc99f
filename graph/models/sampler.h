#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "atb/generator.h"
#include "graph/models/repeated_call.h"

namespace atb::models {

/// Gathers the settings of a step's requests for one call of Sample.
class Sampler {
 public:
  explicit Sampler(const Context& context);

  void clear();
  /// Adds a row. `history` must outlive `run`, and may grow to `capacity` tokens in later steps.
  void add(const Sampling& sampling, std::int64_t draw, std::span<const std::int32_t> history,
           std::int64_t capacity);
  std::int64_t rows() const { return std::ssize(seeds_); }
  /// A token for each row.
  std::span<const std::int32_t> run(const float* logits, std::int64_t vocabulary);

 private:
  RepeatedCall call_;
  std::vector<float> temperatures_;
  std::vector<std::int64_t> top_ks_;
  std::vector<float> top_ps_;
  std::vector<float> min_ps_;
  std::vector<float> penalties_;
  std::vector<std::int64_t> seeds_;
  std::vector<std::int64_t> draws_;
  std::vector<std::span<const std::int32_t>> histories_;
  std::int64_t history_width_ = 0;
  std::vector<std::int32_t> history_rows_;
  std::vector<std::int32_t> tokens_;
};

}  // namespace atb::models
