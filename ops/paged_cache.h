// What CacheWrite and PagedAttention share: a cache, and the sequences that lie in its pages.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "atb/operation_info.h"
#include "kernels/kv_cache.h"
#include "ops/sequences.h"
#include "runtime/builder.h"
#include "runtime/step.h"

namespace atb::ops {

std::vector<DataType> cache_types();

/// Throws unless the cache has the form [pages, kv_heads, page_tokens, W].
std::int64_t kv_heads_of(const runtime::Value& cache);

/// Throws unless the cache is for heads of this size, which `heads` has.
kernels::CacheFormat cache_format(const runtime::Value& cache, const runtime::Value& heads,
                                  std::int64_t head_size);

/// `cache` if each head's part of a page is contiguous, or else a copy.
runtime::Value with_whole_pages(runtime::Builder& builder, const runtime::Value& cache);

/// The inputs "page_table", "lengths" and "offsets", which are a step's first three reads.
class PagedSequences {
 public:
  static constexpr std::size_t kReads = 3;

  /// Throws unless the three shapes agree.
  static void check_shapes(runtime::Values three);
  /// The three as a step reads them.
  static std::vector<runtime::Value> reads(runtime::Builder& builder, runtime::Values three);

  /// The step touches each new token, and the `window` − 1 tokens before the first.
  PagedSequences(runtime::Values three, const runtime::Value& cache,
                 const kernels::CacheFormat& format, std::int64_t tokens, std::int64_t window);

  /// The new tokens of each sequence. Throws kOutOfRange unless all that the step touches lies in
  /// the cache.
  Sequences checked(const runtime::Call& call) const;

  std::int64_t count() const { return count_; }
  /// The most tokens that a sequence can have.
  std::int64_t capacity() const {
    const std::int64_t most = INT32_MAX;
    return width_ > most / format_.page_tokens ? most : width_ * format_.page_tokens;
  }
  /// With its new tokens.
  static std::int64_t length(const runtime::Call& call, std::int64_t s) {
    return call.read<std::int32_t>(1)[s];
  }

  template <class Byte>
  kernels::CachedHead<Byte> head(const runtime::Call& call, Byte* cache, std::int64_t s,
                                 std::int64_t kv_head) const {
    return {format_, cache + kv_head * head_bytes_, page_bytes_,
            call.read<std::int32_t>(0) + s * width_};
  }

 private:
  kernels::CacheFormat format_;
  std::int64_t count_;
  std::int64_t width_;
  std::int64_t tokens_;
  std::int64_t window_;
  std::int64_t pages_;
  std::int64_t page_bytes_;
  std::int64_t head_bytes_;
  std::string_view table_name_;
  std::string_view lengths_name_;
  std::string_view offsets_name_;
};

}  // namespace atb::ops
