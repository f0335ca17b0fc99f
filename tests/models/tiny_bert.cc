#include "tests/models/tiny_bert.h"

#include <cmath>
#include <numbers>
#include <numeric>

namespace atb::test {
namespace {

constexpr std::size_t kWidth = TinyBert::kHidden;
// Large enough to show if it is not read.
constexpr double kEpsilon = 1e-3;

Doubles plus(Doubles a, const Doubles& b) {
  for (std::size_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

Doubles rows(const Tensor& table, const Integers& indices) {
  Doubles result;
  for (const std::int64_t index : indices) {
    for (const double value : to_doubles(rows_of(table, index, index + 1))) result.push_back(value);
  }
  return result;
}

Doubles normalise(Doubles x, const Weights& weights, const std::string& key) {
  const Doubles scale = to_doubles(weights.at(key + ".weight"));
  const Doubles shift = to_doubles(weights.at(key + ".bias"));
  for (std::size_t first = 0; first < x.size(); first += kWidth) {
    double* row = &x[first];
    const double mean = std::accumulate(row, row + kWidth, 0.0) / kWidth;
    for (std::size_t i = 0; i < kWidth; ++i) row[i] -= mean;
    const double spread =
        std::sqrt(std::inner_product(row, row + kWidth, row, 0.0) / kWidth + kEpsilon);
    for (std::size_t i = 0; i < kWidth; ++i) row[i] = row[i] / spread * scale[i] + shift[i];
  }
  return x;
}

Doubles attend(const Doubles& q, const Doubles& k, const Doubles& v) {
  constexpr std::size_t kHead = kWidth / TinyBert::kHeads;
  Doubles y(q.size());
  for (std::size_t query = 0; query < q.size(); query += kHead) {
    double total = 0;
    for (std::size_t key = query % kWidth; key < k.size(); key += kWidth) {
      const double dot = std::inner_product(&q[query], &q[query] + kHead, &k[key], 0.0);
      const double weight = std::exp(dot / std::sqrt(kHead));
      total += weight;
      for (std::size_t i = 0; i < kHead; ++i) y[query + i] += weight * v[key + i];
    }
    for (std::size_t i = 0; i < kHead; ++i) y[query + i] /= total;
  }
  return y;
}

}  // namespace

TinyBert::TinyBert(DataType type, int layer_count)
    : dtype(type),
      layers(layer_count),
      config{{"model_type", R"("bert")"},
             {"hidden_act", R"("gelu")"},
             {"hidden_size", std::to_string(kHidden)},
             {"intermediate_size", std::to_string(kIntermediate)},
             {"layer_norm_eps", std::to_string(kEpsilon)},
             {"max_position_embeddings", std::to_string(kPositions)},
             {"num_attention_heads", std::to_string(kHeads)},
             {"num_hidden_layers", std::to_string(layers)},
             {"type_vocab_size", "2"},
             {"vocab_size", std::to_string(kVocabulary)}} {
  const auto add = [&](const std::string& key, const Dims& shape) {
    weights[key] = random_tensor(dtype, shape, weights.size(), -1, 1);
  };
  const auto add_norm = [&](const std::string& key) {
    add(key + "LayerNorm.weight", {kHidden});
    add(key + "LayerNorm.bias", {kHidden});
  };
  add("embeddings.word_embeddings.weight", {kVocabulary, kHidden});
  add("embeddings.position_embeddings.weight", {kPositions, kHidden});
  add("embeddings.token_type_embeddings.weight", {2, kHidden});
  add_norm("embeddings.");
  for (int i = 0; i < layers; ++i) {
    const std::string layer = "encoder.layer." + std::to_string(i) + ".";
    for (const char* name : {"self.query", "self.key", "self.value", "output.dense"}) {
      add_linear(layer + "attention." + name, kHidden, kHidden);
    }
    add_norm(layer + "attention.output.");
    add_linear(layer + "intermediate.dense", kHidden, kIntermediate);
    add_linear(layer + "output.dense", kIntermediate, kHidden);
    add_norm(layer + "output.");
  }
}

void TinyBert::add_linear(const std::string& key, std::int64_t from, std::int64_t to) {
  weights[key + ".weight"] = random_tensor(dtype, {to, from}, weights.size(), -0.4, 0.4);
  weights[key + ".bias"] = random_tensor(dtype, {to}, weights.size(), -0.4, 0.4);
}

void TinyBert::save(const Folder& folder) const {
  folder.write("config.json", to_json(config));
  folder.write("model.safetensors", safetensors(weights));
}

Doubles TinyBert::linear(const Doubles& x, const std::string& key) const {
  const Doubles weight = to_doubles(weights.at(key + ".weight"));
  const Doubles bias = to_doubles(weights.at(key + ".bias"));
  const std::size_t from = weight.size() / bias.size();
  Doubles y;
  for (std::size_t row = 0; row < x.size(); row += from) {
    for (std::size_t n = 0; n < bias.size(); ++n) {
      y.push_back(std::inner_product(&x[row], &x[row] + from, &weight[n * from], bias[n]));
    }
  }
  return y;
}

Doubles TinyBert::hidden_states(const TokenSequence& sequence, const Integers& positions) const {
  Integers counted(sequence.ids.size());
  std::iota(counted.begin(), counted.end(), 0);
  Integers types(sequence.types.begin(), sequence.types.end());
  types.resize(sequence.ids.size());
  Doubles x = rows(weights.at("embeddings.word_embeddings.weight"),
                   {sequence.ids.begin(), sequence.ids.end()});
  x = plus(x, rows(weights.at("embeddings.token_type_embeddings.weight"), types));
  x = plus(x, rows(weights.at("embeddings.position_embeddings.weight"),
                   positions.empty() ? counted : positions));
  x = normalise(x, weights, "embeddings.LayerNorm");

  for (int i = 0; i < layers; ++i) {
    const std::string layer = "encoder.layer." + std::to_string(i) + ".";
    Doubles y =
        attend(linear(x, layer + "attention.self.query"), linear(x, layer + "attention.self.key"),
               linear(x, layer + "attention.self.value"));
    x = normalise(plus(x, linear(y, layer + "attention.output.dense")), weights,
                  layer + "attention.output.LayerNorm");
    y = linear(x, layer + "intermediate.dense");
    for (double& value : y) value *= (1 + std::erf(value / std::numbers::sqrt2)) / 2;
    x = normalise(plus(x, linear(y, layer + "output.dense")), weights, layer + "output.LayerNorm");
  }
  return x;
}

TokenSequence random_sequence(std::int64_t length, std::uint64_t seed) {
  const Integers ids =
      to_integers(random_tensor(DataType::kI32, {length}, seed, 2, TinyBert::kVocabulary - 1));
  return {.ids = {ids.begin(), ids.end()}};
}

}  // namespace atb::test
