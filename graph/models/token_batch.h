// From callers' sequences to the inputs of an encoder's graph.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "atb/encoder.h"
#include "atb/tensor.h"
#include "graph/models/bert.h"

namespace atb::models {

/// The names of the inputs, in order.
std::vector<std::string> batch_input_names();

/// Throws for a sequence that the model cannot take, naming it by its index.
void check_sequences(std::span<const TokenSequence> sequences, const EncoderInfo& info);

/// The inputs for checked sequences.
std::vector<Tensor> batch_inputs(std::span<const TokenSequence> sequences,
                                 const BertConfig& config);

/// Inputs without data, for planning.
std::vector<Tensor> batch_shapes(std::span<const std::int64_t> lengths, const EncoderInfo& info);

}  // namespace atb::models
