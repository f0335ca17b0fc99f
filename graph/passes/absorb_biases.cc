// The kernel adds a bias after the whole sum, so in f32 it gives the bits of a separate Add. Fusion
// would take the Add too, but siblings that merge keep their biases and lose their epilogues.
#include <utility>

#include "atb/infer_op_params.h"
#include "graph/passes/passes.h"

namespace atb::graph {
namespace {

bool can_take_bias(const Graph& graph, const Node& node, const Tensor* bias) {
  const auto* param = runtime::param_of<LinearParam>(*node.op);
  if (param == nullptr || param->activation != Activation::kNone) return false;
  if (node.input(2) != kNone || node.input(3) != kNone) return false;
  const Tensor* weight = constant_weight(graph, node.inputs[1]);
  return weight != nullptr && bias != nullptr && bias->dtype() == DataType::kF32 &&
         bias->shape() == Dims{weight->shape()[0]};
}

}  // namespace

void absorb_biases(Graph& graph) {
  const expr::Expr add = expr::Expr::of(expr::Op::kAdd);
  const std::vector<std::size_t> uses = count_uses(graph);
  std::vector<Node*> writers(graph.tensors.size());
  for (Node& node : graph.nodes) {
    const expr::Expr* expression = node.op->expression();
    if (expression == nullptr || *expression != add) {
      for (const TensorId id : node.outputs) writers[id] = &node;
      continue;
    }
    TensorId product = node.inputs[0];
    TensorId bias = node.inputs[1];
    if (graph.constant(bias) == nullptr) std::swap(product, bias);
    Node* gemm = writers[product];
    if (gemm == nullptr || uses[product] > 1) continue;
    if (!can_take_bias(graph, *gemm, graph.constant(bias))) continue;
    gemm->inputs = {gemm->inputs[0], gemm->inputs[1], bias};
    gemm->outputs = node.outputs;
    gemm->also += " + " + node.name;
    gemm->bias_from = node.name;
    node.op = nullptr;
  }
  erase_emptied_nodes(graph);
}

}  // namespace atb::graph
