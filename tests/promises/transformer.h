// A small transformer, as the graph that the promises are checked on.
#pragma once

#include <cstdint>
#include <vector>

#include "atb/atb.h"
#include "tests/support/tensors.h"

namespace atb::test {

struct Transformer {
  int layers = 1;
  std::int64_t hidden = 48;
  DataType weights = DataType::kF32;
};

inline constexpr std::int64_t kVocabulary = 101;

/// ids [tokens], offsets → hidden states [tokens, hidden], embeddings [sequences, hidden].
/// The weights are constants, and the same for each call.
GraphParam transformer_graph(const Transformer& model = {});

/// Its inputs for sequences of these lengths.
std::vector<Tensor> batch_of(const Integers& lengths);

/// A call that is ready to execute.
struct Prepared {
  Prepared(std::shared_ptr<const Operation> what, const std::vector<Tensor>& inputs,
           const Context& where);

  void execute() const { operation->execute(plan, pack, workspace, context); }

  std::shared_ptr<const Operation> operation;
  Context context;
  TensorPack pack;
  Plan plan;
  Buffer workspace;
};

}  // namespace atb::test
