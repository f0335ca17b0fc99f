// The kernel of both attention operators, which differ only in where their keys lie.
//
// A row is one query head of one token, and a tile is consecutive rows that share a KV head. A
// group takes a tile through its keys in blocks, with an online softmax, and brings q, k and v
// through shared memory. So its memory depends on no length, and the kernel on no size.
#pragma once

#include <cstdint>
#include <string>

#include "ops/device/attention.h"
#include "ops/device/offsets.h"
#include "ops/device/scalars.h"

namespace atb::ops::device {

/// Where the first elements of a key and of its value lie in the arrays "k" and "v".
struct KeyPlace {
  Scalar key;
  Scalar value;
  /// What their elements are multiplied by, if they are integers.
  Scalar key_scale = 1;
  Scalar value_scale = 1;
};

/// Gives the step the strides that `place_of` needs. The length is 0 unless the batch is padded.
void pass_heads(DeviceStep& step, const std::string& name, const Heads& heads,
                std::int64_t padded_length);
/// Of a head's first element. Rows count from the start of the batch.
Scalar place_of(const Form& k, const std::string& name, const Scalar& sequence, const Scalar& row,
                const Scalar& head);

/// The keys and values of all sequences.
class Keys {
 public:
  virtual ~Keys() = default;

  /// Gives the step what the functions below need.
  virtual void pass(DeviceStep& step) const = 0;
  /// From one element of a key to the next.
  virtual std::int64_t key_step() const = 0;

  /// For a group: the keys of a sequence that has this many queries, or none if the tensors that
  /// say so are bad.
  virtual Span span(Form& k, const Scalar& sequence, const Scalar& queries) const = 0;
  /// For a group: checks what `span` does not.
  virtual void check(Form& /*k*/, const Scalar& /*group*/) const {}
  /// For a worker. The place is always in bounds.
  virtual KeyPlace locate(Form& k, const Scalar& sequence, const Scalar& kv_head,
                          const Scalar& row) const = 0;
  /// A scaled score as the hook gets it. The key is this far before the query.
  virtual Scalar rescore(Form& /*k*/, const Scalar& score, const Scalar& /*head*/,
                         const Scalar& /*distance*/) const {
    return score;
  }
};

/// What one group works on.
struct Tile {
  /// Both products work on blocks of this many keys by this many elements.
  static constexpr std::int64_t kBlock = 64;
  /// In a product, the workers are a grid. Each has every kBands-th row and kLanes-th column.
  static constexpr std::int64_t kBands = 8;
  static constexpr std::int64_t kLanes = 16;
  static constexpr std::int64_t kWorkers = kBands * kLanes;
  static constexpr std::int64_t kMaxColumns = 4 * kBlock;
  /// No group needs more shared memory.
  static constexpr std::int64_t kLocalBytes = 30 * 1024;
  /// After its sums, a row of "partials" has its highest score and its total weight.
  static constexpr std::int64_t kExtras = 2;

  Scalar sequence;
  Scalar kv_head;
  Span queries;  ///< Of the whole sequence.
  Span keys;
  Span rows;     ///< Among the sequence's.
  Span columns;  ///< Of the values.
  Scalar part;   ///< Which share of the keys it has.
  Scalar first_key;
  Scalar end_key;
};

/// What scores are taken from before exp, so that a row of −∞ has weights of 0.
inline Scalar base_of(const Scalar& highest) { return select(highest == -kInfinity, 0, highest); }

inline Scalar average(const Scalar& sum, const Scalar& total) {
  return select(total == 0, 0, sum / total);
}

/// Records a group, whose tile has at most `height` rows: a multiple of kBands. It writes "y", or
/// else "partials" as [tokens, heads, parts, value_size + kExtras].
void attend(Form& k, const AttentionProblem& problem, const Keys& source, const Tile& tile,
            std::int64_t height);

}  // namespace atb::ops::device
