// From callers' sequences to the inputs of an encoder's graph.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "atb/encoder.h"
#include "atb/tensor.h"

namespace atb::models {

/// The names of the inputs, in order.
std::vector<std::string> batch_input_names();

/// Throws for a sequence that the model cannot take, naming it by its index.
void check_sequences(std::span<const TokenSequence> sequences, const EncoderInfo& info);

/// The inputs for checked sequences. `padding` is as in BertConfig.
std::vector<Tensor> batch_inputs(std::span<const TokenSequence> sequences,
                                 std::optional<std::int32_t> padding);

/// Inputs without data, for planning.
std::vector<Tensor> batch_shapes(std::span<const std::int64_t> lengths, const EncoderInfo& info);

}  // namespace atb::models
