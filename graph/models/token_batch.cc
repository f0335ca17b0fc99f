#include "graph/models/token_batch.h"

#include <algorithm>
#include <limits>

#include "core/fail.h"

namespace atb::models {
namespace {

void check_length(std::size_t sequence, std::int64_t length, const EncoderInfo& info) {
  if (length < 1 || length > info.max_tokens) {
    core::refuse("Encoder: sequence ", sequence, " has ", length,
                 " tokens; the model takes from 1 to ", info.max_tokens);
  }
}

// Gather would count a negative index from the end, and could not name the sequence.
void check_range(std::size_t sequence, const std::vector<std::int32_t>& values, const char* what,
                 std::int64_t count) {
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] < 0 || values[i] >= count) {
      core::fail(ErrorCode::kOutOfRange, "Encoder: sequence ", sequence, " has token ", what, " ",
                 values[i], " at position ", i, "; the model's ", what, "s are 0 to ", count - 1);
    }
  }
}

void check_total(std::int64_t tokens) {
  constexpr std::int64_t kMaxTokens = std::numeric_limits<std::int32_t>::max();
  if (tokens > kMaxTokens) {
    core::fail(ErrorCode::kLimitExceeded, "Encoder: a batch has ", tokens, " tokens; the limit is ",
               kMaxTokens);
  }
}

}  // namespace

std::vector<std::string> batch_input_names() { return {"ids", "types", "positions", "offsets"}; }

void check_sequences(std::span<const TokenSequence> sequences, const EncoderInfo& info) {
  for (std::size_t i = 0; i < sequences.size(); ++i) {
    const auto& [ids, types] = sequences[i];
    check_length(i, std::ssize(ids), info);
    if (!types.empty() && types.size() != ids.size()) {
      core::refuse("Encoder: sequence ", i, " has ", ids.size(), " ids but ", types.size(),
                   " token types; give one type for each id, or none");
    }
    check_range(i, ids, "id", info.vocab_size);
    check_range(i, types, "type", info.token_types);
  }
}

std::vector<Tensor> batch_inputs(std::span<const TokenSequence> sequences,
                                 std::optional<std::int32_t> padding) {
  std::int64_t tokens = 0;
  for (const TokenSequence& sequence : sequences) tokens += std::ssize(sequence.ids);
  check_total(tokens);
  const Tensor ids = Tensor::empty(DataType::kI32, {tokens});
  const Tensor types = Tensor::zeros(DataType::kI32, {tokens});
  const Tensor positions = Tensor::empty(DataType::kI32, {tokens});
  const Tensor offsets = Tensor::zeros(DataType::kI32, {std::ssize(sequences) + 1});

  auto* position = positions.data<std::int32_t>();
  auto* offset = offsets.data<std::int32_t>();
  for (const TokenSequence& sequence : sequences) {
    std::ranges::copy(sequence.ids, ids.data<std::int32_t>() + *offset);
    std::ranges::copy(sequence.types, types.data<std::int32_t>() + *offset);
    std::int32_t next = padding.value_or(-1) + 1;
    for (const std::int32_t id : sequence.ids) *position++ = id == padding ? id : next++;
    offset[1] = offset[0] + static_cast<std::int32_t>(sequence.ids.size());
    ++offset;
  }
  return {ids, types, positions, offsets};
}

std::vector<Tensor> batch_shapes(std::span<const std::int64_t> lengths, const EncoderInfo& info) {
  std::int64_t tokens = 0;
  for (std::size_t i = 0; i < lengths.size(); ++i) {
    check_length(i, lengths[i], info);
    tokens += lengths[i];
    check_total(tokens);
  }
  const Tensor per_token(DataType::kI32, {tokens}, nullptr);
  return {per_token, per_token, per_token,
          Tensor(DataType::kI32, {std::ssize(lengths) + 1}, nullptr)};
}

}  // namespace atb::models
