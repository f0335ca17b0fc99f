// Attention in f32 with an online softmax: memory does not grow with the length.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/isa.h"
#include "kernels/score_hook.h"

namespace atb::kernels {

/// Rows with adjacent elements. The stride counts elements.
template <class T>
struct Rows {
  T* data;
  std::int64_t stride;
};

/// Element (query, key) is data[query·query_stride + key·key_stride].
struct AttentionMask {
  const void* data;  ///< Null for no mask.
  bool is_bool;      ///< Otherwise f32.
  std::int64_t query_stride;
  std::int64_t key_stride;
};

/// Some queries of one head against all the keys of their sequence. A query's bits depend on
/// nothing but its own row, mask and keys: blocks of keys are fixed by their position in the
/// sequence.
struct AttentionTile {
  std::int64_t queries;  ///< From 1 to kAttentionQueries.
  std::int64_t keys;
  std::int64_t head_size;
  std::int64_t value_size;
  float scale;
  /// Query i sees the first `visible` + i keys. `keys` or more means that it is not causal.
  std::int64_t visible;
  Rows<const float> q;
  Rows<const float> k;
  Rows<const float> v;
  AttentionMask mask;
  Rows<float> out;
  const ScoreHook* hook = nullptr;  ///< Its columns are queries.
  std::int64_t head = 0;
  std::int64_t position = 0;  ///< Of the first query.
};

inline constexpr std::int64_t kAttentionQueries = 64;

struct AttentionKernels {
  std::size_t (*scratch_bytes)(std::int64_t head_size, std::int64_t value_size);
  void (*attend)(const AttentionTile& tile, std::byte* scratch);
};

const AttentionKernels& attention_kernels(core::Isa isa);

}  // namespace atb::kernels
