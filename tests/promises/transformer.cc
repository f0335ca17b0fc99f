#include "tests/promises/transformer.h"

#include <string>

#include "tests/support/checked_run.h"

namespace atb::test {
namespace {

class GraphWriter {
 public:
  explicit GraphWriter(const Transformer& model) : model_(model) {}

  GraphParam write() && {
    const std::int64_t hidden = model_.hidden;
    std::string x = add(GatherParam{}, {constant("table", {kVocabulary, hidden}), "ids"}, "embed");
    x = add(CastParam{DataType::kF32}, {x}, "embed.f32");
    for (int i = 0; i < model_.layers; ++i) x = layer(x, "layer." + std::to_string(i) + ".");
    const std::string pooled = add(PoolingParam{}, {x, "offsets"}, "pool");
    graph_.outputs = {x, add(L2NormalizeParam{}, {pooled}, "embeddings")};
    return std::move(graph_);
  }

 private:
  std::string add(const NodeOperation& operation, std::vector<std::string> inputs,
                  const std::string& name) {
    graph_.nodes.push_back({operation, std::move(inputs), {name}});
    return name;
  }

  std::string constant(const std::string& name, const Dims& shape) {
    graph_.constants[name] = random_tensor(model_.weights, shape, ++seed_, -0.5, 0.5);
    return name;
  }

  std::string linear(const std::string& x, const std::string& name, std::int64_t n,
                     std::int64_t k) {
    return add(LinearParam{},
               {x, constant(name + ".weight", {n, k}), constant(name + ".bias", {n})}, name);
  }

  std::string add_and_norm(const std::string& a, const std::string& b, const std::string& name) {
    const std::string sum = add(ElementwiseParam{ElementwiseOp::kAdd}, {a, b}, name + ".sum");
    return add(LayerNormParam{}, {sum, constant(name + ".weight", {model_.hidden})}, name);
  }

  std::string layer(const std::string& x, const std::string& at) {
    const std::int64_t h = model_.hidden;
    const std::string mixed = add(AttentionParam{.heads = 4},
                                  {linear(x, at + "q", h, h), linear(x, at + "k", h, h),
                                   linear(x, at + "v", h, h), "offsets"},
                                  at + "attention");
    const std::string y = add_and_norm(linear(mixed, at + "out", h, h), x, at + "norm1");
    const std::string gelu =
        add(ActivationParam{Activation::kGelu}, {linear(y, at + "up", 4 * h, h)}, at + "gelu");
    return add_and_norm(linear(gelu, at + "down", h, 4 * h), y, at + "norm2");
  }

  Transformer model_;
  GraphParam graph_{.inputs = {"ids", "offsets"}};
  std::uint64_t seed_ = 0;
};

}  // namespace

GraphParam transformer_graph(const Transformer& model) { return GraphWriter(model).write(); }

std::vector<Tensor> batch_of(const Integers& lengths) {
  Integers offsets = {0};
  for (const std::int64_t length : lengths) offsets.push_back(offsets.back() + length);
  return {random_tensor(DataType::kI32, {offsets.back()}, 7, 0, kVocabulary - 1),
          from_integers(DataType::kI32, {std::ssize(offsets)}, offsets)};
}

Prepared::Prepared(std::shared_ptr<const Operation> what, const std::vector<Tensor>& inputs,
                   const Context& where)
    : operation(std::move(what)),
      context(where),
      pack(arrange(*operation, inputs)),
      plan(operation->setup(pack, context)),
      workspace(guarded_workspace(plan.workspace_bytes())) {}

}  // namespace atb::test
