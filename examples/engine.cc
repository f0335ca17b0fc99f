// A small engine that owns its pages and calls the operators itself. Its model is one attention
// layer, with weights chosen so that each sequence repeats its own first token.
#include <atb/atb.h>

#include <iostream>
#include <utility>
#include <vector>

namespace {

using atb::Tensor;
using Ints = std::vector<std::int32_t>;

constexpr std::int64_t kSize = 16;  // Of the vocabulary, and of the one head.
constexpr std::int64_t kPageTokens = 16;
constexpr std::int64_t kMaxPages = 2;  // Of a sequence.

struct Sequence {
  Ints tokens;
  Ints pages{};
  std::int32_t cached = 0;
};

class Engine {
 public:
  Engine() {
    for (std::int64_t i = 0; i < kSize; ++i) embeddings_.data<float>()[i * kSize + i] = 1;
  }

  /// Reads what each sequence has not cached, be that a prompt or one token, and appends a token.
  void step(const std::vector<Sequence*>& batch) {
    Ints ids;
    Ints positions;
    Ints table;
    Ints lengths;
    Ints offsets{0};
    for (Sequence* sequence : batch) {
      for (; sequence->cached < std::ssize(sequence->tokens); ++sequence->cached) {
        if (sequence->cached % kPageTokens == 0) sequence->pages.push_back(take_page());
        ids.push_back(sequence->tokens[sequence->cached]);
        positions.push_back(sequence->cached);
      }
      lengths.push_back(sequence->cached);
      offsets.push_back(static_cast<std::int32_t>(ids.size()));
      table.insert(table.end(), sequence->pages.begin(), sequence->pages.end());
      table.resize(lengths.size() * kMaxPages, -1);
    }
    const Tensor page_table = Tensor::from(table, {std::ssize(batch), kMaxPages});

    const Tensor x = run(atb::GatherParam{}, {embeddings_, Tensor::from(ids)});
    const Tensor angles = run(atb::RopeTableParam{.size = kSize}, {Tensor::from(positions)});
    const Tensor qk = run(atb::RopeParam{}, {x, angles});
    run(atb::CacheWriteParam{},
        {cache_, qk, x, page_table, Tensor::from(lengths), Tensor::from(offsets)});
    // A negative ALiBi slope favours the oldest key.
    const Tensor y =
        run(atb::PagedAttentionParam{}, {qk, cache_, page_table, Tensor::from(lengths),
                                         Tensor::from(offsets), Tensor::from(std::vector{-8.0F})});
    const Tensor last =
        run(atb::PoolingParam{.mode = atb::PoolingMode::kLast}, {y, Tensor::from(offsets)});
    const Tensor logits = run(atb::LinearParam{}, {last, embeddings_});
    const Tensor next =
        run(atb::SampleParam{}, {logits, /*temperature=*/Tensor::from(std::vector{0.0F})});
    for (std::size_t i = 0; i < batch.size(); ++i)
      batch[i]->tokens.push_back(next.values<std::int32_t>()[i]);
  }

  void release(Sequence& sequence) {
    for (const std::int32_t page : std::exchange(sequence.pages, {})) free_pages_.push_back(page);
  }

 private:
  std::int32_t take_page() {
    const std::int32_t page = free_pages_.at(free_pages_.size() - 1);
    free_pages_.pop_back();
    return page;
  }

  // A real engine would make each operation once, keep its plan, and call `execute`.
  template <class Param>
  Tensor run(const Param& param, const std::vector<Tensor>& inputs) const {
    return atb::make_operation(param)->run(inputs, context_).front();
  }

  atb::Context context_;
  Tensor embeddings_ = Tensor::zeros(atb::DataType::kF32, {kSize, kSize});
  Ints free_pages_{2, 1, 0};
  Tensor cache_ =
      Tensor::empty(atb::DataType::kF16, atb::kv_cache_shape({.dtype = atb::DataType::kF16,
                                                              .pages = 3,
                                                              .head_size = kSize,
                                                              .page_tokens = kPageTokens}));
};

}  // namespace

int main() try {
  Engine engine;
  Sequence first{.tokens = {7, 1, 2, 3, 4, 5, 6, 8, 9, 10, 11, 12, 13, 14, 15}};
  Sequence second{.tokens = {3, 9}};
  Sequence third{.tokens = {5, 1, 1}};
  engine.step({&first});
  engine.step({&first, &second});  // One call decodes the first and reads the second's prompt.
  engine.step({&first, &second});  // The first moves on to a second page.
  engine.release(first);
  engine.step({&second, &third});  // The third takes over one of them.

  for (const Sequence* sequence : {&first, &second, &third}) {
    for (const std::int32_t token : sequence->tokens) std::cout << token << ' ';
    std::cout << "| ";
  }
  std::cout << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
