// Each node runs as soon as it is drawn. That gives the expected results, and the shapes that the
// next node must fit.
#include "tests/graph/random_graph.h"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <random>
#include <utility>

#include "tests/support/layouts.h"

namespace atb::test {
namespace {

using Op = ElementwiseOp;

class Dice {
 public:
  explicit Dice(std::uint64_t seed) : engine_(seed) {}

  std::uint64_t bits() { return engine_(); }
  std::int64_t below(std::size_t count) { return static_cast<std::int64_t>(bits() % count); }
  bool one_in(std::size_t count) { return below(count) == 0; }
  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[below(choices.size())];
  }
  template <class T>
  void shuffle(std::vector<T>& list) {
    for (std::size_t i = list.size(); i > 1; --i) std::swap(list[i - 1], list[below(i)]);
  }

 private:
  std::mt19937_64 engine_;
};

// A named tensor. The default is an absent one.
struct Entry {
  std::string name{};
  Tensor value{};
  // What its memory holds after all updates so far; null if it must not be updated.
  std::shared_ptr<Tensor> memory{};
  bool from_update = false;

  DataType dtype() const { return value.dtype(); }
  const Dims& shape() const { return value.shape(); }
};
using Entries = std::vector<Entry>;

class Generator {
 public:
  Generator(Dice& dice, int depth) : dice_(dice), depth_(depth) {}

  RandomGraph make() {
    for (int i = 0; i < 2; ++i) {
      Dims shape;
      for (auto rank = dice_.pick({0, 1, 2, 2, 2, 3}); rank > 0; --rank) shape.push_back(size());
      if (dice_.one_in(30)) shape = {67, 67};  // Large enough for threads and several tiles.
      live_.push_back(new_input(random(float_type(), shape)));
    }
    RandomGraph graph;
    for (const Entry& output : grow(1 + dice_.below(30))) graph.outputs.push_back(output.value);
    for (const Entry& input : inputs_) {
      graph.inputs.push_back(input.value);
      graph.inputs_after.push_back(input.memory ? *input.memory : input.value);
    }
    graph.param = std::move(param_);
    return graph;
  }

 private:
  // Adds nodes, and returns the outputs.
  Entries grow(std::int64_t count) {
    using G = Generator;
    while (count-- > 0) {
      const auto add = dice_.pick({&G::elementwise, &G::elementwise, &G::elementwise, &G::cast,
                                   &G::elementwise, &G::gemms, &G::gemms, &G::view, &G::view,
                                   &G::split, &G::update, &G::row_wise, &G::nest, &G::repeat});
      (this->*add)(any());
    }
    Entries outputs{live_.back()};
    for (auto more = dice_.below(5); more > 0; --more) outputs.push_back(any());
    for (const Entry& output : outputs) param_.outputs.push_back(output.name);
    if (dice_.one_in(2)) dice_.shuffle(param_.nodes);
    return outputs;
  }

  std::int64_t size() { return dice_.one_in(60) ? 0 : dice_.pick({1, 2, 3, 4, 4, 4, 17}); }
  std::int64_t axis_of(const Entry& x) { return dice_.below(x.value.rank()); }
  DataType float_type() {
    return dice_.one_in(3) ? dice_.pick({DataType::kF16, DataType::kBf16}) : DataType::kF32;
  }
  Tensor random(DataType type, const Dims& shape) {
    return random_tensor(type, shape, dice_.bits());
  }
  std::string new_name() { return "t" + std::to_string(names_++); }
  // Often the latest, so that chains form.
  Entry any() { return dice_.one_in(2) ? live_.back() : live_[dice_.below(live_.size())]; }

  Entry new_input(const Tensor& value) {
    param_.inputs.push_back(new_name());
    return inputs_.emplace_back(
        Entry{param_.inputs.back(), value, std::make_shared<Tensor>(value)});
  }

  Entry new_constant(const Tensor& value) {
    const std::string name = new_name();
    param_.constants[name] =
        dice_.one_in(4) ? restrided(value, kStridings[dice_.below(kStridings.size())]) : value;
    return {name, value};
  }

  // Only the outermost graph can gain an input.
  Entry new_leaf(const Tensor& value) {
    return depth_ == 0 && dice_.one_in(4) ? new_input(value) : new_constant(value);
  }

  Entry operand(DataType type, const Dims& shape) {
    Entries fitting;
    for (const Entry& entry : live_) {
      if (entry.dtype() == type && entry.shape() == shape) fitting.push_back(entry);
    }
    if (!fitting.empty() && !dice_.one_in(3)) return fitting[dice_.below(fitting.size())];
    return *live_.insert(live_.begin(), new_leaf(random(type, shape)));
  }

  Entry broadcast_operand(DataType type, const Dims& shape) {
    if (dice_.one_in(2)) return operand(type, shape);
    Dims other;
    if (shape.size() < 3 && dice_.one_in(6)) other.push_back(2);
    for (std::size_t i = other.empty() ? dice_.below(shape.size() + 1) : 0; i < shape.size(); ++i) {
      other.push_back(!dice_.one_in(4) ? shape[i] : shape[i] == 1 ? 3 : 1);
    }
    return operand(type, other);
  }

  Entry emit(const NodeOperation& operation, const Entries& inputs) {
    Node node{operation};
    Tensors values;
    for (const Entry& input : inputs) {
      node.inputs.push_back(input.name);
      values.push_back(input.value.defined() ? clone(input.value) : Tensor());
    }
    for (const Tensor& value : operation.get()->run(values, context())) {
      node.outputs.push_back(new_name());
      live_.push_back({node.outputs.back(), value, std::make_shared<Tensor>(value)});
    }
    param_.nodes.push_back(node);
    history_.emplace_back(operation, inputs);
    return live_.back();
  }

  bool is_live(const std::string& name) const {
    return std::ranges::count(live_, name, &Entry::name) > 0;
  }

  void retire(const std::string& name) {
    std::erase_if(live_, [&](const Entry& entry) { return entry.name == name; });
    std::erase_if(history_, [&](const auto& node) {
      return std::ranges::count(node.second, name, &Entry::name) > 0;
    });
  }

  Activation activation() {
    return dice_.pick({Activation::kNone, Activation::kRelu, Activation::kGelu, Activation::kSilu});
  }

  void elementwise(const Entry& x) {
    const auto other = [&] { return broadcast_operand(x.dtype(), x.shape()); };
    const auto same = [&] { return operand(x.dtype(), x.shape()); };
    if (x.dtype() == DataType::kBool) {
      const DataType type = float_type();
      emit(ElementwiseParam{Op::kWhere}, {x, operand(type, {}), operand(type, x.shape())});
    } else if (dice_.one_in(8)) {
      emit(ElementwiseParam{Op::kClip},
           dice_.one_in(2) ? Entries{x, {}, other()} : Entries{x, same()});
    } else if (is_real(x.dtype()) && dice_.one_in(4)) {
      emit(ActivationParam{activation()}, {x});
    } else if (dice_.one_in(4)) {
      emit(ElementwiseParam{dice_.pick({Op::kNeg, Op::kAbs, Op::kSquare})}, {x});
    } else {
      Entries inputs{x, other()};
      dice_.shuffle(inputs);
      emit(ElementwiseParam{dice_.pick(
               {Op::kAdd, Op::kAdd, Op::kSub, Op::kMul, Op::kMax, Op::kLess})},
           inputs);
    }
  }

  void cast(const Entry& x) {
    emit(CastParam{dice_.one_in(5) ? DataType::kI32 : float_type()}, {x});
  }

  // One GEMM, or a few siblings.
  void gemms(const Entry& x) {
    if (!is_real(x.dtype()) || x.shape().empty()) return;
    const DataType type = float_type();
    for (auto count = dice_.pick({1, 1, 2, 3}); count > 0; --count) {
      const std::int64_t n = size();
      const std::int64_t k = x.shape().back();
      const auto weight = [&](const Dims& shape) {
        return dice_.one_in(3) ? operand(type, shape) : new_constant(random(type, shape));
      };
      if (dice_.one_in(3)) {
        const bool transposed = dice_.one_in(2);
        const Entry b = weight(transposed ? Dims{n, k} : Dims{k, n});
        const Entry y = emit(MatmulParam{.transpose_b = transposed}, {x, b});
        if (dice_.one_in(2)) emit(kAdd, {y, operand(y.dtype(), {n})});
        continue;
      }
      Dims shape = x.shape();
      shape.back() = n;
      const Entries inputs{x, weight({n, k}),
                           dice_.one_in(2) ? operand(float_type(), {n}) : Entry(),
                           dice_.one_in(5) ? operand(float_type(), shape) : Entry()};
      emit(LinearParam{dice_.one_in(4) ? activation() : Activation::kNone}, inputs);
    }
  }

  void view(const Entry& x) {
    Integers shape(x.shape().begin(), x.shape().end());
    const auto kind = dice_.below(4);
    if (kind == 0) {
      std::iota(shape.begin(), shape.end(), 0);
      dice_.shuffle(shape);
      emit(TransposeParam{shape}, {x});
    } else if (kind == 1 && !shape.empty()) {
      const bool back = dice_.one_in(3);
      emit(SliceParam{{back ? -1 : dice_.below(2)},
                      {back ? -99 : 99},
                      {axis_of(x)},
                      {back ? -1 : 1 + dice_.below(2)}},
           {x});
    } else if (kind == 2 && shape.size() < 3) {
      shape.insert(shape.begin(), 2);
      emit(ExpandParam{shape}, {x});
    } else {
      dice_.shuffle(shape);
      if (dice_.one_in(3)) shape = {x.value.size()};
      Entry sizes = new_leaf(indices(shape));
      if (param_.constants.contains(sizes.name)) {
        sizes = emit(ElementwiseParam{Op::kAbs}, {sizes});
        live_.pop_back();  // A shape must not be updated.
        history_.pop_back();
      }
      emit(ReshapeParam{.allow_zero = true}, {x, sizes});
    }
  }

  void split(const Entry& x) {
    if (x.shape().empty()) return;
    const std::int64_t axis = axis_of(x);
    if (x.value.size() < 100 && dice_.one_in(2)) {
      emit(ConcatParam{axis}, {x, operand(x.dtype(), x.shape())});
    } else {
      emit(SplitParam{.axis = axis, .parts = 2}, {x});
    }
  }

  Entry row_numbers(const Entry& x, std::int64_t count) {
    const auto rows = static_cast<double>(x.shape()[0]);
    return new_leaf(random_tensor(DataType::kI32, {count}, dice_.bits(), -rows, rows - 1));
  }

  void update(const Entry& x) {
    if (x.memory == nullptr || x.shape().empty() || x.shape()[0] == 0) return;
    Dims shape = x.shape();
    if (dice_.one_in(2)) shape[0] = 1;
    const Entry result = emit(kUpdate, {x, row_numbers(x, shape[0]), operand(x.dtype(), shape)});
    *x.memory = result.value;
    live_.back() = {result.name, result.value, x.memory, true};
    retire(x.name);
  }

  void row_wise(const Entry& x) {
    if (!is_real(x.dtype()) || x.shape().empty() || x.value.size() == 0) return;
    const auto kind = dice_.below(4);
    if (kind == 0) {
      emit(SoftmaxParam{axis_of(x)}, {x});
    } else if (kind == 1) {
      emit(ReduceParam{.axes = {axis_of(x)}, .keep_dims = dice_.one_in(2)}, {x});
    } else if (kind == 2) {
      emit(GatherParam{}, {x, row_numbers(x, 3)});
    } else {
      const LayerNormParam param{.output_sum = dice_.one_in(2)};
      emit(param, {x, {}, {}, operand(x.dtype(), x.shape())});
    }
  }

  void repeat(const Entry& /*unused*/) {
    if (history_.empty()) return;
    const auto [operation, inputs] = history_[dice_.below(history_.size())];
    emit(operation, inputs);
  }

  void nest(const Entry& x) {
    if (depth_ == 2) return;
    Generator inner(dice_, depth_ + 1);
    Node node;
    for (const Entry& input : {x, any()}) {
      const bool repeated = std::ranges::count(node.inputs, input.name) > 0;
      node.inputs.push_back(input.name);
      inner.param_.inputs.push_back(inner.new_name());
      inner.live_.push_back(
          {inner.param_.inputs.back(), input.value, repeated ? nullptr : input.memory});
    }
    const Entries outputs = inner.grow(dice_.below(7));
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!inner.is_live(inner.param_.inputs[i])) retire(node.inputs[i]);
    }
    for (auto output = outputs.begin(); output != outputs.end(); ++output) {
      const bool keeps_memory =
          output->from_update && std::ranges::find(outputs, output->name, &Entry::name) == output;
      node.outputs.push_back(new_name());
      live_.push_back({node.outputs.back(), output->value,
                       keeps_memory ? output->memory : std::make_shared<Tensor>(output->value),
                       keeps_memory});
    }
    inner.param_.optimize = !dice_.one_in(3);
    node.operation = inner.param_;
    param_.nodes.push_back(node);
  }

  Dice& dice_;
  int depth_;
  int names_ = 0;
  GraphParam param_;
  Entries inputs_;
  Entries live_;                                            // What a new node may read.
  std::vector<std::pair<NodeOperation, Entries>> history_;  // The nodes that may be repeated.
};

}  // namespace

RandomGraph random_graph(std::uint64_t seed) {
  Dice dice(seed);
  return Generator(dice, 0).make();
}

}  // namespace atb::test
