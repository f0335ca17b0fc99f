// x·cos + concat(−x[..., D / 2:], x[..., :D / 2])·sin. Rope has one angle for each pair, so the two
// halves of cos and of sin must be shown to be equal.
#include <cstring>

#include "core/shapes.h"
#include "core/types.h"
#include "graph/onnx/rewrites/rewrites.h"

namespace atb::graph::onnx {
namespace {

bool is_last_axis(Var x, std::int64_t axis) { return axis == -1 || axis == x.rank() - 1; }

// Whether it is the first or the second half of x's last axis, which has an even size.
bool is_half_of(Var part, Var x, bool second) {
  const std::int64_t half = x.size(-1).factor / 2;
  if (part->writer == nullptr || part[0] != x || !part->shape || part.rank() != x.rank() ||
      !part.size(-1).is(half)) {
    return false;
  }
  if (part.from<SplitParam>() != nullptr)
    return part->writer->outputs.size() == 2 && part->writer->outputs[second ? 1 : 0] == part;
  const auto* param = part.from<SliceParam>();
  if (param == nullptr || part->writer->inputs.size() > 1 || param->axes.size() != 1 ||
      param->starts.size() != 1 || (!param->steps.empty() && param->steps != Ints{1}))
    return false;
  const std::int64_t start = param->starts[0];
  return is_last_axis(x, param->axes[0]) && (second ? start == half || start == -half : start == 0);
}

bool has_equal_halves(const Tensor& table) {
  const auto half =
      static_cast<std::size_t>(table.shape().back() / 2 * core::element_bytes(table.dtype()));
  const auto* row = static_cast<const std::byte*>(table.data());
  for (std::int64_t at = 0; at < table.size(); at += table.shape().back(), row += 2 * half) {
    if (std::memcmp(row, row + half, half) != 0) return false;
  }
  return true;
}

// The input whose equal halves would make x's equal, if any.
Var source_of_halves(Var x) {
  if (const std::optional<Scaled> scaled = with_number(x, Op::kMul)) return scaled->x;
  if (x.is(Op::kCos) || x.is(Op::kSin) || x.from<CastParam>() != nullptr) return x[0];
  if (x->writer == nullptr || !x[0] || !x[0]->shape || x[0].rank() == 0) return {};
  const Var from = x[0];
  if (const auto* param = x.from<GatherParam>())
    return is_last_axis(from, param->axis) ? Var() : from;
  if (const auto* param = x.from<TransposeParam>())
    return is_last_axis(from, param->perm.back()) ? from : Var();
  // These keep whole rows if they keep the last size.
  const bool keeps_rows = x.from<UnsqueezeParam>() != nullptr ||
                          x.from<SqueezeParam>() != nullptr || x.from<ReshapeParam>() != nullptr ||
                          x.from<ExpandParam>() != nullptr || x.from<SliceParam>() != nullptr;
  return keeps_rows ? from : Var();
}

bool repeats_its_half(Var x, Size size) {
  constexpr int kMaxDepth = 16;
  for (int depth = 0; depth < kMaxDepth && x && x->shape && x.rank() > 0 && x.size(-1).is(size);
       ++depth) {
    if (x->constant.defined()) return has_equal_halves(x->constant);
    if (const auto* param = x.from<ConcatParam>()) {
      return is_last_axis(x, param->axis) && x->writer->inputs.size() == 2 && x[0] == x[1];
    }
    x = source_of_halves(x);
  }
  return false;
}

// Given x·cos and the other term. True if they have Rope's outline.
bool try_terms(Var sum, Var straight, Var crossed) {
  if (!straight.is(Op::kMul) || !crossed.is(Op::kMul)) return false;
  const auto is_turned = [](Var v) {
    return v.from<ConcatParam>() != nullptr && v->writer->inputs.size() == 2 && v[0].is(Op::kNeg) &&
           v[1]->writer != nullptr;
  };
  const Var turned = is_turned(crossed[0]) ? crossed[0] : crossed[1];
  if (!is_turned(turned) || !turned[1][0]) return false;
  const Var x = turned[1][0];
  Var cos = other_operand(straight, Op::kMul, x);
  Var sin = other_operand(crossed, Op::kMul, turned);
  if (!cos) return false;

  Match match("Rope", sum);
  for (const Var inner : {straight, crossed, turned, turned[0]}) match.take(inner);
  std::size_t heads = 1;
  const auto fits = [&] {
    if (!x->shape || x.rank() != 4 || !x.size(3).is_number() || x.size(3).factor % 2 != 0) {
      return match.miss(x.quoted(), " does not have four axes, the last of a fixed, even size");
    }
    if (!is_last_axis(x, turned.from<ConcatParam>()->axis) || !is_half_of(turned[0][0], x, true) ||
        !is_half_of(turned[1], x, false)) {
      return match.miss(turned.quoted(), " does not swap the halves of the last axis");
    }
    for (const Var table : {cos, sin}) {
      if (!repeats_its_half(table, x.size(3)))
        return match.miss("the two halves of ", table.quoted(), " may differ");
    }
    const auto is_shared = [&](std::int64_t axis) {
      return cos.rank() < -axis || cos.size(axis).is(1);
    };
    if (cos.rank() > 4 || cos.rank() != sin.rank() || (!is_shared(-3) && !is_shared(-2))) {
      return match.miss("the heads do not share their angles");
    }
    for (std::int64_t axis = 0; axis < cos.rank(); ++axis) {
      if (cos.size(axis).is(1) != sin.size(axis).is(1))
        return match.miss("its tables broadcast differently");
    }
    heads = is_shared(-3) ? 1 : 2;
    return match.knows_shape_of(sum);
  };
  if (!fits() || !match.begin(sum)) return true;

  const auto by_token = [&](Var v) { return heads == 1 ? swap_axes(v, 1, 2) : v; };
  const auto angles = [&](Var table) {
    Sizes shape = table.shape();
    shape.insert(shape.begin(), 4 - shape.size(), 1);
    shape.erase(shape.begin() + static_cast<std::ptrdiff_t>(heads));
    return slice(reshape(table, shape), -1, 0, x.size(3).factor / 2);
  };
  const Var whole = expand(x, shape_of(sum));
  Net::replace(sum, by_token(rope(by_token(whole), angles(cos), angles(sin), false)));
  return true;
}

}  // namespace

void recover_rope(Var sum) {
  if (!sum.is(Op::kAdd) || !core::is_float(sum->dtype)) return;
  if (!try_terms(sum, sum[0], sum[1])) try_terms(sum, sum[1], sum[0]);
}

}  // namespace atb::graph::onnx
