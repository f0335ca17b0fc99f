// Causal attention to a paged cache, in f32.
//
// Keys are cut into blocks by their position in the sequence. A query attends to each block on its
// own, and the results are merged in ascending order. So its bits depend neither on the queries
// beside it, nor on whether other threads computed some of the blocks.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "core/isa.h"
#include "kernels/kv_cache.h"
#include "kernels/score_hook.h"

namespace atb::kernels {

/// Part of the result's definition.
inline constexpr std::int64_t kBlockKeys = 128;

/// The query heads that share one KV head, for consecutive tokens. Each pair of a token and a head
/// is a row. Strides count elements.
struct PagedQueries {
  CachedHead<const std::byte> cache;
  std::int64_t position;  ///< Of the first token.
  std::int64_t tokens;
  std::int64_t heads;
  std::int64_t window;  ///< At least 1.
  float scale;
  float soft_cap;       ///< 0 for none.
  const float* slopes;  ///< [heads], or null.
  const float* q;
  std::int64_t q_token_stride;
  std::int64_t q_head_stride;
  float* out;  ///< A token's heads are adjacent.
  std::int64_t out_token_stride;
  const ScoreHook* hook;  ///< Null for none. Its columns are keys.
  std::int64_t first_head;

  std::int64_t rows() const { return tokens * heads; }
  std::int64_t first_block() const {
    return std::max<std::int64_t>(position + 1 - window, 0) / kBlockKeys;
  }
  std::int64_t end_block() const { return (position + tokens - 1) / kBlockKeys + 1; }
};

/// The size of one row's result for one block.
inline std::int64_t partial_floats(const CacheFormat& format) {
  return format.padded_size() + kGroupTokens;
}

struct PagedAttentionKernels {
  std::size_t (*scratch_bytes)(const CacheFormat& format, std::int64_t rows);
  void (*attend)(const PagedQueries& queries, std::byte* scratch);
  /// `attend` in two parts, for one token. `partials` is [blocks][rows][partial_floats], from
  /// first_block() on. The first part computes the blocks from `begin` up to `end`.
  void (*attend_blocks)(const PagedQueries& queries, std::int64_t begin, std::int64_t end,
                        float* partials, std::byte* scratch);
  void (*merge_blocks)(const PagedQueries& queries, const float* partials, std::byte* scratch);
};

const PagedAttentionKernels& paged_attention_kernels(core::Isa isa);

}  // namespace atb::kernels
