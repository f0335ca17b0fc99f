// Attention on a device. Strides count elements, and may be 0 or negative.
#pragma once

#include <cstdint>

#include "expr/expr.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops::device {

/// q, k or v, of any float type. The elements of a head are adjacent.
struct Heads {
  runtime::Value value{};
  std::int64_t sequence_stride = 0;  ///< Only of a padded batch.
  std::int64_t row_stride = 0;
  std::int64_t head_stride = 0;
};

/// One call, with the meaning that AttentionParam gives.
struct AttentionProblem {
  Heads q{};
  Heads k{};
  Heads v{};
  /// Contiguous, and not yet checked. Where one is absent, all sequences have one length. If the
  /// caller gave only `offsets`, both are that.
  runtime::Value offsets{};
  runtime::Value kv_offsets{};
  /// Absent, or bool or float with four axes, and a stride of 0 on each axis of size 1.
  runtime::Value mask{};
  /// Contiguous, not empty, and of q's type: [tokens, heads, value_size].
  runtime::Value y{};

  bool padded = false;
  std::int64_t sequences = 0;  ///< At least 1.
  std::int64_t tokens = 0;     ///< The queries of all sequences.
  std::int64_t keys = 0;       ///< Likewise.
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t value_size = 0;
  float scale = 1;
  bool causal = false;
  /// Both hooks as one function of score, head, query and key; or null.
  const expr::Expr* hook = nullptr;

  /// For Step::float_operations.
  double float_operations() const {
    return 2 * static_cast<double>(tokens * heads) * static_cast<double>(head_size + value_size) *
           static_cast<double>(keys) / static_cast<double>(sequences);
  }
};

/// Whether the Builder has a device, and that can take these sequences and this hook.
bool can_attend(const runtime::Builder& builder, std::int64_t sequences, const expr::Expr* hook);

void add_attention(runtime::Builder& builder, const AttentionProblem& problem);

}  // namespace atb::ops::device
