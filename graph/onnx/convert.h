#pragma once

#include "graph/onnx/net.h"
#include "graph/onnx/tensor_reader.h"

namespace atb::proto::onnx {
class Model;
}

namespace atb::graph::onnx {

/// Adds the model's inputs, nodes and outputs, with each local function and If inlined. It takes
/// the weights out of `model`.
void convert_model(proto::onnx::Model& model, TensorReader& tensors, Net& net);

}  // namespace atb::graph::onnx
