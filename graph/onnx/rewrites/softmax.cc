// With d = x − max(x) along one axis: exp(d) / Σ exp(d), and its logarithm d − log Σ exp(d).
#include "graph/onnx/rewrites/rewrites.h"

namespace atb::graph::onnx {
namespace {

// The one axis along which `op` made it, if it kept that.
std::optional<std::size_t> folded_axis(Var value, ReduceOp op) {
  const auto* param = value.from<ReduceParam>();
  if (param == nullptr || param->op != op || param->axes.size() != 1 || !param->keep_dims ||
      !value->shape) {
    return std::nullopt;
  }
  return value.axis(param->axes[0]);
}

}  // namespace

void recover_softmax(Var result) {
  const bool log = result.is(Op::kSub) && result[1].is(Op::kLog);
  if (!log && !result.is(Op::kDiv)) return;
  const Var sum = log ? result[1][0] : result[1];
  const std::optional<std::size_t> axis = folded_axis(sum, ReduceOp::kSum);
  if (!axis || !sum[0].is(Op::kExp)) return;
  const Var terms = sum[0];
  const Var shifted = terms[0];
  if (result[0] != (log ? shifted : terms) || !shifted.is(Op::kSub)) return;

  Match match("Softmax", result);
  const Var x = shifted[0];
  if (folded_axis(shifted[1], ReduceOp::kMax) != axis || shifted[1][0] != x) {
    match.miss("it does not subtract the maximum along the axis that it sums");
    return;
  }
  for (const Var inner : {result[1], sum, terms, shifted, shifted[1]}) match.take(inner);
  if (match.begin(result)) Net::replace(result, softmax(x, static_cast<std::int64_t>(*axis), log));
}

}  // namespace atb::graph::onnx
