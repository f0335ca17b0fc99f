// Drawing a token from one row of logits, as SampleParam describes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/isa.h"

namespace atb::kernels {

/// The defaults do nothing.
struct SampleSettings {
  float temperature = 1;
  std::int64_t top_k = 0;
  float top_p = 1;
  float min_p = 0;
  float repetition_penalty = 1;
  std::int64_t seed = 0;
  std::int64_t draw = 0;
  std::span<const std::int32_t> history{};  ///< Each is within the row.
};

/// Throws for a setting that has no meaning, and names it.
void check(const SampleSettings& settings);

std::size_t sample_scratch_bytes(std::int64_t vocabulary);

std::int32_t sample(core::Isa isa, std::span<const float> logits, const SampleSettings& settings,
                    std::byte* scratch);

}  // namespace atb::kernels
