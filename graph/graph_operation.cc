#include <new>
#include <utility>

#include "atb/graph.h"
#include "core/fail.h"
#include "graph/lower.h"
#include "graph/passes/passes.h"

namespace atb {
namespace {

class GraphOperator final : public runtime::Operator {
 public:
  explicit GraphOperator(GraphParam param) : program_(graph::compile(std::move(param))) {}

  const OperationInfo& info() const override { return program_.info; }
  std::vector<TensorDesc> infer(runtime::Values inputs) const override {
    return graph::infer_program(program_, inputs);
  }
  void lower(runtime::Builder& builder, runtime::Values inputs,
             std::span<runtime::Value> outputs) const override {
    graph::lower_program(program_, builder, inputs, outputs);
  }
  bool makes_views() const override { return true; }
  const void* param_struct() const override { return &program_.graph; }

 private:
  graph::Program program_;
};

std::shared_ptr<const runtime::Operator> make_operator(GraphParam param) {
  try {
    return std::make_shared<GraphOperator>(std::move(param));
  } catch (const Error& error) {
    core::rethrow_at(graph::Graph::kType, error);
  } catch (const std::bad_alloc&) {
    core::fail(ErrorCode::kOutOfMemory, graph::Graph::kType, ": out of memory");
  }
}

}  // namespace

GraphOperation::GraphOperation(GraphParam param) : Operation(make_operator(std::move(param))) {}

std::shared_ptr<GraphOperation> make_operation(GraphParam param) {
  return std::make_shared<GraphOperation>(std::move(param));
}

NodeOperation::NodeOperation(const GraphParam& graph) : operation_(make_operation(graph)) {}

}  // namespace atb
