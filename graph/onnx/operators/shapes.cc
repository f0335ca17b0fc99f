// Constants, and operators that move elements without computing on them.
#include <algorithm>

#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

Results constant(SourceNode& n) {
  Tensor value = n.find<Tensor>("value").value_or(Tensor());
  if (const auto x = n.find<float>("value_float")) value = Tensor::from<float>({*x}, {});
  if (const auto x = n.find<std::int64_t>("value_int")) value = Tensor::from(Ints{*x}, {});
  if (const auto x = n.find<std::vector<float>>("value_floats")) value = Tensor::from(*x);
  if (const auto x = n.find<Ints>("value_ints")) value = Tensor::from(*x);
  n.check_all_was_read();
  if (!value.defined()) core::refuse("has no value");
  return n.net().constant(value);
}

Results constant_of_shape(SourceNode& n) {
  const Var value = n.net().constant(n.find<Tensor>("value").value_or(Tensor::from<float>({0})));
  return expand(reshape(value, Sizes()), n[0]);
}

// The number of elements in the axes from `start` up to `end`, as a list.
Var count_of(Var x, std::int64_t start, std::int64_t end) {
  if (x->shape) {
    const Size count =
        x.net().symbols().product(shape_of(x, start, end)->entries.value_or(Sizes(1)));
    if (!count.is_unknown()) return x.net().list({count});
  }
  return reduce(ReduceOp::kProduct, shape_of(x, start, end), {}, true);
}

Results flatten(SourceNode& n) {
  const std::int64_t axis = n.integer("axis", 1);
  if (n[0]->shape && axis != n[0].rank()) n[0].axis(axis);
  return reshape(n[0], concat({count_of(n[0], 0, axis), count_of(n[0], axis, kMaxRank)}, 0));
}

Results split(SourceNode& n) {
  const Var x = n[0];
  const Var sizes = n.list("split", 1);
  const auto parts = static_cast<std::int64_t>(n.output_count());
  if (parts == 0 || n.integer("num_outputs", parts) != parts) {
    core::refuse("num_outputs must be the number of outputs, and at least 1");
  }
  const SplitParam param{n.integer("axis", 0), sizes.integers().value_or(Ints()), parts};
  std::vector<Kind> kinds(n.output_count(), kind_of(x));
  for (std::size_t i = 0; x->shape && i < kinds.size(); ++i) {
    Sizes shape = x.shape();
    Size& size = shape[x.axis(param.axis)];
    if (i < param.sizes.size()) {
      size = param.sizes[i];
    } else {
      size = sizes ? Size() : n.net().symbols().over(size, parts);
    }
    kinds[i].shape = shape;
  }
  return n.net().add(make_operation(param), {x, param.sizes.empty() ? sizes : Var()}, kinds);
}

Results tile(SourceNode& n) {
  Var x = n[0];
  const Var repeats = n[1];
  if (repeats.rank() != 1 || repeats.size(0).differs(x.rank())) {
    core::refuse("repeats must have an entry for each of the ", x.rank(), " axes of ", x.quoted());
  }
  for (std::int64_t axis = 0; axis < x.rank(); ++axis) {
    const Var times = gather(repeats, n.net().list({axis}), 0);
    if (times.number() == 1) continue;
    const Var copies = expand(unsqueeze(x, Ints{axis}), concat({times, shape_of(x, axis)}, 0));
    x = reshape(copies,
                concat({shape_of(x, 0, axis), size_of(x, axis) * times, shape_of(x, axis + 1)}, 0));
  }
  return x;
}

Results triangle(SourceNode& n) {
  const Var x = n[0];
  Var rows = unsqueeze(iota(size_of(x, -2)), Ints{1});
  if (const Var shift = n.optional(1)) rows = rows + shift;
  const Var kept = apply(n.flag("upper", true) ? Op::kGreaterEqual : Op::kLessEqual,
                         {iota(size_of(x, -1)), rows});
  return where(kept, x, scalar(n.net(), x.dtype(), 0));
}

Results gather_nd(SourceNode& n) {
  const GatherNdParam param{n.integer("batch_dims", 0)};
  const Var x = n[0];
  const Var indices = n[1];
  Kind kind{x->dtype};
  if (x->shape && indices->shape && indices.size(-1).is_number()) {
    const auto bounded = [&](std::int64_t count) {
      return std::clamp<std::int64_t>(count, 0, x.rank());
    };
    const std::int64_t indexed =
        bounded(bounded(param.batch_axes) + bounded(indices.size(-1).factor));
    kind.shape.emplace(indices.shape().begin(), indices.shape().end() - 1);
    kind.shape->insert(kind.shape->end(), x.shape().begin() + indexed, x.shape().end());
  }
  return n.net().add(param, {x, indices}, kind);
}

Results padded(SourceNode& n) {
  using enum PadMode;
  const auto mode = n.choice<PadMode>(
      "mode", {{"constant", kConstant}, {"reflect", kReflect}, {"edge", kEdge}, {"wrap", kWrap}});
  return pad(n[0], n[1], n.optional(2), n.optional(3), mode);
}

Results counted(SourceNode& n) {
  n.ignore({"stash_type"});
  return cast(range(widened(n[0]), widened(n[1]), widened(n[2])), n[0].dtype());
}

}  // namespace

void add_shape_converters(Converters& table) {
  table["Constant"] = constant;
  table["ConstantOfShape"] = constant_of_shape;
  table["Identity"] = [](SourceNode& n) { return n[0]; };
  table["Shape"] = [](SourceNode& n) {
    return shape_of(n[0], n.integer("start", 0), n.find<std::int64_t>("end"));
  };
  table["Size"] = [](SourceNode& n) { return reshape(count_of(n[0], 0, kMaxRank), Sizes()); };
  table["Range"] = counted;
  table["Reshape"] = [](SourceNode& n) { return reshape(n[0], n[1], n.flag("allowzero")); };
  table["Flatten"] = flatten;
  table["Squeeze"] = [](SourceNode& n) { return squeeze(n[0], n.list("axes", 1)); };
  table["Unsqueeze"] = [](SourceNode& n) {
    const Var axes = n.list("axes", 1);
    return unsqueeze(n[0], axes ? axes : n[1]);
  };
  table["Transpose"] = [](SourceNode& n) { return transpose(n[0], n.integers("perm")); };
  table["Expand"] = [](SourceNode& n) { return expand(n[0], n[1]); };
  table["Tile"] = tile;
  table["Slice"] = [](SourceNode& n) {
    return slice(n[0], n[1], n[2], n.optional(3), n.optional(4));
  };
  table["Split"] = split;
  table["Concat"] = [](SourceNode& n) { return concat(n.all(), n.required<std::int64_t>("axis")); };
  table["Pad"] = padded;
  table["Trilu"] = triangle;
  table["Gather"] = [](SourceNode& n) { return gather(n[0], n[1], n.integer("axis", 0)); };
  table["GatherElements"] = [](SourceNode& n) {
    return n.net().add(GatherElementsParam{n.integer("axis", 0)}, {n[0], n[1]},
                       {n[0]->dtype, n[1]->shape});
  };
  table["GatherND"] = gather_nd;
  table["ScatterND"] = [](SourceNode& n) {
    n.choice<bool>("reduction", {{"none", false}});
    return n.net().add(ScatterNdParam{}, {n[0], n[1], n[2]}, kind_of(n[0]));
  };
}

}  // namespace atb::graph::onnx
