// Operators that work along axes.
#include <limits>

#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

// Reduces the node's axes. It keeps them if it is told to, or else as the node says.
using Fold = std::function<Var(ReduceOp op, Var x, bool keep)>;

Converter reduction(std::function<Var(const Fold&, Var x)> formula, bool widen = true) {
  return [formula = std::move(formula), widen](SourceNode& n) {
    const Var axes = n.list("axes", 1);
    const bool keep_dims = n.flag("keepdims", true);
    bool is_idle = n.flag("noop_with_empty_axes");
    if (is_idle && axes) {
      const Size count = n.net().symbols().product(axes.shape());
      if (!count.is_number()) unsupported("noop_with_empty_axes with a varying number of axes");
      is_idle = count.is(0);
    }
    const Fold fold = [&](ReduceOp op, Var x, bool keep) {
      return is_idle ? x : reduce(op, x, axes, keep || keep_dims);
    };
    return widen ? cast(formula(fold, widened(n[0])), n[0].dtype()) : formula(fold, n[0]);
  };
}

Converter plain(ReduceOp op) {
  return reduction([op](const Fold& fold, Var x) { return fold(op, x, false); }, false);
}

Var sum(const Fold& fold, Var x) { return fold(ReduceOp::kSum, x, false); }

Var log_sum_exp(const Fold& fold, Var x) {
  const auto shift = [&](bool keep) {
    const Var most = fold(ReduceOp::kMax, x, keep);
    return where(apply(Op::kIsInf, {most}), scalar(x.net(), x.dtype(), 0), most);
  };
  return apply(Op::kLog, {sum(fold, apply(Op::kExp, {x - shift(true)}))}) + shift(false);
}

Converter find_position(ReduceOp op) {
  return [op](SourceNode& n) {
    const std::int64_t axis = n.integer("axis", 0);
    const Var axes = n.net().list({axis});
    const bool keep_dims = n.flag("keepdims", true);
    if (!n.flag("select_last_index")) return reduce(op, n[0], axes, keep_dims);
    const Var reversed = slice(n[0], axis, -1, std::numeric_limits<std::int64_t>::min(), -1);
    return reshape(size_of(n[0], axis), Sizes()) + -1 - reduce(op, reversed, axes, keep_dims);
  };
}

// Before opset 13, the axes from `axis` on count as one.
Converter along_axis(std::function<Var(Var x, std::int64_t axis)> formula) {
  return [formula = std::move(formula)](SourceNode& n) {
    const Var x = n[0];
    const std::int64_t axis = n.integer("axis", n.opset() < 13 ? 1 : -1);
    if (n.opset() >= 13 || axis == -1 || x.axis(axis) + 1 == x.shape().size())
      return formula(x, axis);
    const auto split = static_cast<std::int64_t>(x.axis(axis));
    const Var inner = reduce(ReduceOp::kProduct, shape_of(x, split), {}, true);
    return reshape(formula(reshape(x, concat({shape_of(x, 0, split), inner}, 0)), -1), shape_of(x));
  };
}

Var hardmax(Var x, std::int64_t axis) {
  Sizes line(x.shape().size(), 1);
  line[x.axis(axis)] = x.size(axis);
  const Var first = reduce(ReduceOp::kArgMax, x, x.net().list({axis}), true);
  return cast(apply(Op::kEqual, {reshape(iota(size_of(x, axis)), line), first}), x.dtype());
}

Results top_k(SourceNode& n) {
  n.ignore({"sorted"});
  const TopKParam param{.axis = n.integer("axis", -1), .smallest = !n.flag("largest", true)};
  Kind values = kind_of(n[0]);
  if (values.shape) (*values.shape)[n[0].axis(param.axis)] = {};
  return n.net().add(make_operation(param), {n[0], n[1]}, {values, {DataType::kI64, values.shape}});
}

Results running_sums(SourceNode& n) {
  const CumSumParam param{.exclusive = n.flag("exclusive"), .reverse = n.flag("reverse")};
  return n.net().add(param, {n[0], n[1]}, kind_of(n[0]));
}

}  // namespace

void add_reduction_converters(Converters& table) {
  table["ReduceSum"] = plain(ReduceOp::kSum);
  table["ReduceMean"] = plain(ReduceOp::kMean);
  table["ReduceMax"] = plain(ReduceOp::kMax);
  table["ReduceMin"] = plain(ReduceOp::kMin);
  table["ReduceProd"] = plain(ReduceOp::kProduct);
  table["ReduceL1"] = reduction([](const Fold& f, Var x) { return sum(f, apply(Op::kAbs, {x})); });
  table["ReduceL2"] = reduction(
      [](const Fold& f, Var x) { return apply(Op::kSqrt, {cast(sum(f, x * x), DataType::kF32)}); });
  table["ReduceSumSquare"] = reduction([](const Fold& f, Var x) { return sum(f, x * x); });
  table["ReduceLogSum"] =
      reduction([](const Fold& f, Var x) { return apply(Op::kLog, {sum(f, x)}); });
  table["ReduceLogSumExp"] = reduction(log_sum_exp);
  table["ArgMax"] = find_position(ReduceOp::kArgMax);
  table["ArgMin"] = find_position(ReduceOp::kArgMin);
  table["Softmax"] = along_axis([](Var x, std::int64_t axis) { return softmax(x, axis); });
  table["LogSoftmax"] = along_axis([](Var x, std::int64_t axis) { return softmax(x, axis, true); });
  table["Hardmax"] = along_axis(hardmax);
  table["TopK"] = top_k;
  table["CumSum"] = running_sums;
}

}  // namespace atb::graph::onnx
