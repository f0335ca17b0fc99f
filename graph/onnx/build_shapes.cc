#include <algorithm>
#include <limits>
#include <numeric>

#include "core/fail.h"
#include "graph/onnx/build.h"

namespace atb::graph::onnx {
namespace {

constexpr std::int64_t kEnd = std::numeric_limits<std::int64_t>::max();

// The entries of a list, each unknown if it has none, or nothing if even its length is unknown.
std::optional<Sizes> items_of(Var list) {
  if (list->entries) return list->entries;
  if (!list->shape || list.rank() != 1) return std::nullopt;
  const Size length = list.size(0);
  if (!length.is_number() || length.factor > kMaxEntries) return std::nullopt;
  return Sizes(static_cast<std::size_t>(length.factor));
}

// For x under another shape.
Kind same_elements(Var x, std::optional<Sizes> shape) {
  const bool is_list =
      shape && x->entries && shape->size() <= 1 &&
      x.net().symbols().product(*shape).is(std::ssize(x->entries.value_or(Sizes())));
  return {x->dtype, std::move(shape), is_list ? x->entries : std::nullopt};
}

Ints in_order(std::size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

// PyTorch turns a stack of matrices by merging its leading axes, transposing, and splitting them
// again. Merging would copy a view, so it is better to transpose last.
bool splits_turned_stack(Var x, const Sizes& shape) {
  const auto* turn = x.from<TransposeParam>();
  return turn != nullptr && turn->perm == Ints{0, 2, 1} && x[0].from<ReshapeParam>() != nullptr &&
         shape.size() > 2 && are_same(std::span(shape).last(2), std::span(x.shape()).last(2));
}

// `shape` as ReshapeParam's, which spares `setup` a list to work out.
std::optional<Ints> as_param(Var x, const Sizes& shape) {
  Symbols& symbols = x.net().symbols();
  const bool one_is_left =
      std::ranges::count_if(shape, &Size::is_number) + 1 == std::ssize(shape) && x->shape &&
      symbols.product(x.shape()).is(symbols.product(shape));
  Ints param;
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const Size size = shape[axis];
    if (size.is(0)) return std::nullopt;
    if (size.is_number()) {
      param.push_back(size.factor);
    } else if (x->shape && axis < x.shape().size() && size.is(x.shape()[axis])) {
      param.push_back(0);
    } else if (size.is_unknown() || one_is_left) {
      param.push_back(-1);
    } else {
      return std::nullopt;
    }
  }
  return param;
}

Var add_reshape(Var x, Sizes shape) {
  Net& net = x.net();
  Sizes result = shape;
  const auto open =
      static_cast<std::size_t>(std::ranges::find_if(shape, &Size::is_unknown) - shape.begin());
  if (open < shape.size() && x->shape) {
    result[open] = 1;
    result[open] =
        net.symbols().over(net.symbols().product(x.shape()), net.symbols().product(result));
    if (result[open].is_number()) shape = result;
  }
  if (x->shape && are_same(x.shape(), result)) return x;
  if (x.from<ReshapeParam>() != nullptr) x = x[0];
  if (x->shape && are_same(x.shape(), result)) return x;

  const Kind kind = same_elements(x, result);
  if (const auto param = as_param(x, shape)) return net.add(ReshapeParam{*param}, {x}, kind);
  std::ranges::replace(shape, Size(), Size(-1));
  return net.add(ReshapeParam{.allow_zero = true}, {x, net.list(shape)}, kind);
}

// The first position and the count of x[start:end:step].
std::pair<std::int64_t, Size> slice_of(Size size, Size start, Size end, Size step) {
  if (start.is(0) && step.is(1) && (end.is(kEnd) || end.is(size))) return {0, size};
  if (!size.is_number() || !start.is_number() || !end.is_number() || !step.is(1)) return {0, {}};
  const auto clamped = [&](std::int64_t at) {
    return std::clamp<std::int64_t>(at < 0 ? at + size.factor : at, 0, size.factor);
  };
  const std::int64_t first = clamped(start.factor);
  return {first, std::max<std::int64_t>(clamped(end.factor) - first, 0)};
}

}  // namespace

Var integers(Net& net, const Ints& values) { return net.list({values.begin(), values.end()}); }

Var shape_of(Var x, std::int64_t start, std::optional<std::int64_t> end) {
  if (!x->shape) return x.net().add(ShapeParam{start, end}, {x}, {DataType::kI64, Sizes(1)});
  const auto [first, count] = slice_of(x.rank(), start, end.value_or(kEnd), 1);
  const auto from = x.shape().begin() + first;
  return x.net().list({from, from + count.factor});
}

Var size_of(Var x, std::int64_t axis) { return x.net().list({x.size(axis)}); }

Var transpose(Var x, Ints perm) {
  if (!x->shape) {
    const auto shape = perm.empty() ? std::nullopt : std::optional(Sizes(perm.size()));
    return x.net().add(TransposeParam{perm}, {x}, {x->dtype, shape});
  }
  const Ints order = in_order(x.shape().size());
  if (perm.empty()) perm.assign(order.rbegin(), order.rend());
  if (!std::ranges::is_permutation(perm, order)) {
    core::refuse("perm must list each of the ", x.rank(), " axes of ", x.quoted(), " once");
  }
  if (const auto* first = x.from<TransposeParam>(); first != nullptr && x[0]->shape) {
    for (std::int64_t& axis : perm) axis = first->perm[static_cast<std::size_t>(axis)];
    x = x[0];
  }
  if (perm == order) return x;
  Sizes shape;
  for (const std::int64_t axis : perm) shape.push_back(x.size(axis));
  return x.net().add(TransposeParam{perm}, {x}, {x->dtype, shape});
}

Var swap_axes(Var x, std::int64_t a, std::int64_t b) {
  Ints perm = in_order(x.shape().size());
  std::swap(perm[x.axis(a)], perm[x.axis(b)]);
  return transpose(x, perm);
}

Var reshape(Var x, Sizes shape) {
  if (!splits_turned_stack(x, shape)) return add_reshape(x, std::move(shape));
  std::swap(shape.back(), shape[shape.size() - 2]);
  return swap_axes(add_reshape(x[0], std::move(shape)), -1, -2);
}

Var reshape(Var x, Var shape, bool allow_zero) {
  std::optional<Sizes> sizes = items_of(shape);
  bool is_plain = sizes && std::ranges::count(*sizes, Size(-1)) <= 1;
  for (std::size_t axis = 0; sizes && axis < sizes->size(); ++axis) {
    Size& size = (*sizes)[axis];
    if (size.is(0) && !allow_zero) {
      size = x->shape && axis < x.shape().size() ? x.shape()[axis] : Size();
    } else if (size.term > 0 && !allow_zero) {
      // It too may turn out to be 0, and so mean another size.
      if (!x->shape || !x.net().symbols().is_empty_with(x.shape(), size)) size = {};
    }
    is_plain = is_plain && !size.is_unknown() && size.factor >= -1;
    if (size.factor < 0) size = {};
  }
  if (sizes && is_plain) return reshape(x, *sizes);
  return x.net().add(ReshapeParam{.allow_zero = allow_zero}, {x, shape}, {x->dtype, sizes});
}

Var squeeze(Var x, Var axes) {
  std::optional<Sizes> shape;
  const std::optional<Ints> listed = axes.integers();
  if (listed && listed->empty()) return x;
  if (x->shape && (listed || (!axes && std::ranges::all_of(x.shape(), &Size::is_number)))) {
    shape = x.shape();
    for (const std::int64_t axis : listed.value_or(Ints())) (*shape)[x.axis(axis)] = {};
    std::erase(*shape, listed ? Size() : Size(1));
  } else if (const auto items = axes ? items_of(axes) : std::nullopt; items && x->shape) {
    shape = Sizes(x.shape().size() - std::min(items->size(), x.shape().size()));
  }
  return x.net().add(SqueezeParam{listed.value_or(Ints())}, {x, listed ? Var() : axes},
                     same_elements(x, shape));
}

Var unsqueeze(Var x, Var axes) {
  const std::optional<Ints> listed = axes.integers();
  if (listed && listed->empty()) return x;
  std::optional<Sizes> shape;
  if (const auto items = items_of(axes); items && x->shape)
    shape = Sizes(x.shape().size() + items->size());
  if (listed && shape) {
    for (const std::int64_t axis : *listed) (*shape)[core::resolve_axis(axis, shape->size())] = 1;
    auto next = x.shape().begin();
    for (Size& size : *shape) {
      if (size.is_unknown() && next != x.shape().end()) size = *next++;
    }
  }
  return x.net().add(UnsqueezeParam{listed.value_or(Ints())}, {x, listed ? Var() : axes},
                     same_elements(x, shape));
}

Var expand(Var x, Var shape) {
  Kind kind{x->dtype};
  if (const auto sizes = items_of(shape); sizes && x->shape) {
    kind.shape = x.net().symbols().broadcast(x.shape(), *sizes);
    // A symbol beside a number is left for `setup` to check.
    bool is_idle = sizes->size() <= x.shape().size();
    for (std::int64_t i = -std::ssize(*sizes); is_idle && i < 0; ++i) {
      const Size size = sizes->end()[i];
      is_idle = size.is(1) || size.is(x.size(i));
    }
    if (is_idle) return x;
  }
  const std::optional<Ints> listed = shape.integers();
  return x.net().add(ExpandParam{listed.value_or(Ints())}, {x, listed ? Var() : shape}, kind);
}

Var slice(Var x, Var starts, Var ends, Var axes, Var steps) {
  Kind kind = resized(x);
  const std::optional<Sizes> from = items_of(starts);
  const std::optional<Sizes> to = items_of(ends);
  const std::size_t count = from ? from->size() : 0;
  const std::optional<Ints> along = axes ? axes.integers() : in_order(count);
  const std::optional<Sizes> by = steps ? items_of(steps) : Sizes(count, 1);
  if (x->shape && from && to && along && by && to->size() == count && along->size() == count &&
      by->size() == count) {
    Sizes shape = x.shape();
    std::int64_t first = 0;
    for (std::size_t i = 0; i < count; ++i) {
      Size& size = shape[x.axis((*along)[i])];
      std::tie(first, size) = slice_of(size, (*from)[i], (*to)[i], (*by)[i]);
    }
    if (are_same(shape, x.shape())) return x;
    if (const auto& entries = x->entries; entries && count == 1 && shape[0].is_number()) {
      kind.entries.emplace(entries->begin() + first, entries->begin() + first + shape[0].factor);
    }
    kind.shape = shape;
  }
  SliceParam param;
  Vars inputs{x, starts, ends, axes, steps};
  std::size_t i = 0;
  for (Ints* const field : {&param.starts, &param.ends, &param.axes, &param.steps}) {
    if (const auto listed = inputs[++i].integers()) *field = *listed, inputs[i] = {};
  }
  return x.net().add(param, inputs, kind);
}

Var slice(Var x, std::int64_t axis, std::int64_t start, std::int64_t end, std::int64_t step) {
  Net& net = x.net();
  return slice(x, net.list({start}), net.list({end}), net.list({axis}), net.list({step}));
}

Var concat(const Vars& parts, std::int64_t axis) {
  if (parts.size() == 1) return parts[0];
  Kind kind{parts[0]->dtype, parts[0]->shape, Sizes()};
  Size total = 0;
  for (const Var part : parts) {
    const auto items = part->shape && part.rank() == 1 ? items_of(part) : std::nullopt;
    if (kind.entries && items &&
        std::cmp_less_equal(kind.entries->size() + items->size(), kMaxEntries)) {
      kind.entries->insert(kind.entries->end(), items->begin(), items->end());
    } else {
      kind.entries.reset();
    }
    if (!kind.shape || !part->shape || part.shape().size() != kind.shape->size()) {
      total = {};
      continue;
    }
    for (std::size_t i = 0; i < kind.shape->size(); ++i) {
      if (part.shape()[i].is_number()) (*kind.shape)[i] = part.shape()[i];
    }
    const Size own = part.size(axis);
    if (total.is(0)) {
      total = own;
    } else if (total.term != own.term ||
               __builtin_add_overflow(total.factor, own.factor, &total.factor)) {
      total = {};
    }
  }
  if (kind.shape) (*kind.shape)[parts[0].axis(axis)] = total;
  if (kind.dtype != DataType::kI64 && kind.dtype != DataType::kI32) kind.entries.reset();
  return parts[0].net().add(ConcatParam{axis}, parts, kind);
}

Var gather(Var table, Var indices, std::int64_t axis) {
  Kind kind{table->dtype};
  if (table->shape && indices->shape) {
    kind.shape = table.shape();
    const auto at =
        kind.shape->erase(kind.shape->begin() + static_cast<std::ptrdiff_t>(table.axis(axis)));
    kind.shape->insert(at, indices.shape().begin(), indices.shape().end());
  }
  const std::optional<Sizes>& entries = table->entries;
  if (const auto listed = indices.integers(); listed && entries) {
    const std::int64_t count = std::ssize(*entries);
    kind.entries.emplace();
    for (const std::int64_t i : *listed) {
      kind.entries->push_back(i >= -count && i < count ? entries->begin()[i < 0 ? i + count : i]
                                                       : Size());
    }
  }
  return table.net().add(GatherParam{axis}, {table, indices}, kind);
}

Var range(Var start, Var end, Var step) {
  Sizes shape(1);
  const std::optional<Sizes>& count = end->entries;
  if (start.number() == 0 && step.number() == 1 && count && count->size() == 1) shape = *count;
  return start.net().add(RangeParam{}, {start, end, step}, {start->dtype, shape});
}

Var iota(Var count) { return range(count.net().list({0}), count, count.net().list({1})); }

Var pad(Var x, Var pads, Var value, Var axes, PadMode mode) {
  Kind kind = resized(x);
  const std::optional<Ints> listed = pads.integers();
  if (listed && kind.shape && !axes && listed->size() == 2 * kind.shape->size()) {
    if (std::ranges::count(*listed, 0) == std::ssize(*listed)) return x;
    for (std::size_t i = 0; i < kind.shape->size(); ++i) {
      if ((*listed)[i] == 0 && (*listed)[i + kind.shape->size()] == 0)
        (*kind.shape)[i] = x.shape()[i];
    }
  }
  return x.net().add(PadParam{.mode = mode}, {x, pads, value, axes}, kind);
}

}  // namespace atb::graph::onnx
