// The operators of a decoder, used together.
#include <gtest/gtest.h>

#include <numeric>

#include "atb/kv_cache.h"
#include "atb/pack_weight.h"
#include "tests/ops/table.h"
#include "tests/support/checked_run.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

/// One sequence in pages of its own.
class Cache {
 public:
  Cache(DataType type, std::int64_t kv_heads, std::int64_t size, std::int64_t pages,
        std::int64_t page_tokens = 16)
      : cache_(random_bits(type, kv_cache_shape({type, pages, kv_heads, size, page_tokens}), 0)) {
    Integers order(pages);
    std::iota(order.rbegin(), order.rend(), 0);
    table_ = from_integers(kI32, {1, pages}, order);
  }

  Tensor step(const PagedAttentionParam& param, const Tensor& q, const Tensor& k, const Tensor& v,
              const Context& context) {
    length_ += q.shape()[0];
    make_operation(CacheWriteParam{})->run({cache_, k, v, table_, list({length_})}, context);
    return make_operation(param)->run({q, cache_, table_, list({length_})}, context)[0];
  }

 private:
  Tensor cache_;
  Tensor table_;
  std::int64_t length_ = 0;
};

TEST(PagedAttention, NewTokensSeeTheCachedOnes) {
  const Context context;
  const Tensor zeros = Tensor::zeros(kF32, {2, 1});
  Cache cache(kF32, 1, 1, 1);
  cache.step({}, zeros, zeros, from_doubles(kF32, {2, 1}, {1, 2}), context);
  EXPECT_TRUE(near(cache.step({}, zeros, zeros, from_doubles(kF32, {2, 1}, {3, 4}), context),
                   {2, 2.5}, 1e-6));
}

TEST(PagedAttention, GivesTheSameBitsHoweverTheTokensAreCutAndOnAnyThreads) {
  constexpr std::int64_t kTokens = 420;
  const Tensor q = random_tensor(kF32, {kTokens, 6, 24}, 1);
  const Tensor k = random_tensor(kF32, {kTokens, 2, 24}, 2);
  const Tensor v = random_tensor(kF32, {kTokens, 2, 24}, 3);
  const Context alone({.threads = 1});
  const Context several({.threads = 3});
  for (const DataType type : {kF32, kF16, kI8}) {
    for (const PagedAttentionParam& param :
         {PagedAttentionParam{}, {.window = 290, .soft_cap = 9}}) {
      const Tensor whole = Cache(type, 2, 24, 27).step(param, q, k, v, alone);
      for (const std::int64_t chunk : {1, 2, 35}) {
        Cache cache(type, 2, 24, 9, 48);
        for (std::int64_t first = 0; first < kTokens; first += chunk) {
          const auto part = [&](const Tensor& all) { return rows_of(all, first, first + chunk); };
          ASSERT_TRUE(same_bits(cache.step(param, part(q), part(k), part(v), several), part(whole)))
              << to_string(type) << " in chunks of " << chunk << " at " << first;
        }
      }
    }
  }
}

TEST(PagedAttention, ANanReachesOnlyTheQueriesThatSeeIt) {
  const Tensor x = random_tensor(kF32, {12, 4}, 1);
  const Tensor spoilt = clone(x);
  spoilt.data<float>()[20] = std::numeric_limits<float>::quiet_NaN();
  for (const Context& context : contexts_per_isa()) {
    for (const DataType type : {kF32, kI8}) {
      const Tensor clean = Cache(type, 1, 4, 1).step({.window = 3}, x, x, x, context);
      for (const bool in_key : {false, true}) {
        const Tensor y =
            Cache(type, 1, 4, 1)
                .step({.window = 3}, x, in_key ? spoilt : x, in_key ? x : spoilt, context);
        EXPECT_TRUE(same_bits(rows_of(y, 0, 5), rows_of(clean, 0, 5)));
        EXPECT_TRUE(near(view(y, {3}, {4}, 20), {kNan, kNan, kNan}));
        EXPECT_TRUE(same_bits(rows_of(y, 8, 12), rows_of(clean, 8, 12)));
      }
    }
  }
}

TEST(PagedAttention, NeedsNoMoreThanLinearMemory) {
  const auto workspace = [](std::int64_t tokens, std::int64_t length) {
    const TensorPack pack{.inputs = {Tensor(kF32, {tokens, 8, 64}, nullptr),
                                     Tensor(kF16, kv_cache_shape({kF16, length / 64, 2}), nullptr),
                                     Tensor(kI32, {1, length / 64}, nullptr),
                                     Tensor(kI32, {1}, nullptr)}};
    return make_operation(PagedAttentionParam{})
        ->setup(pack, Context({.threads = 4}))
        .workspace_bytes();
  };
  EXPECT_EQ(workspace(32768, 32768), workspace(1024, 1024));
  EXPECT_LE(workspace(1, 32768), 32 * workspace(1, 1024));
}

TEST(KvCacheShape, RefusesWhatNoCacheCouldBe) {
  EXPECT_TRUE(throws_error([] { kv_cache_shape({.dtype = kU8}); }, {"dtype", "u8", "i8"}));
  EXPECT_TRUE(throws_error([] { kv_cache_shape({.pages = -1}); }, {"pages", "-1"}));
  EXPECT_TRUE(throws_error([] { kv_cache_shape({.kv_heads = 0}); }, {"kv_heads", "0"}));
  EXPECT_TRUE(throws_error([] { kv_cache_shape({.head_size = INT64_MAX}); }, {"head_size"}));
  EXPECT_TRUE(throws_error([] { kv_cache_shape({.page_tokens = 24}); }, {"page_tokens", "16"}));
  EXPECT_TRUE(
      throws_error([] { kv_cache_shape({.pages = INT64_MAX}); }, {}, ErrorCode::kLimitExceeded));
}

TEST(Rope, PairsHalvesOrNeighbours) {
  const Context context;
  const Tensor table = make_operation(RopeTableParam{.size = 4})->run({list({1})}, context)[0];
  const Inputs inputs{from_doubles(kF32, {1, 4}, {1, 0, 0, 0}), table};
  EXPECT_TRUE(
      near(make_operation(RopeParam{})->run(inputs, context)[0], {0.5403, 0, 0.8415, 0}, 1e-4));
  EXPECT_TRUE(near(make_operation(RopeParam{.interleaved = true})->run(inputs, context)[0],
                   {0.5403, 0.8415, 0, 0}, 1e-4));
}

TEST(GatedLinear, IsOneGemmWithTheBitsOfTwoQuantisedLinears) {
  const auto gated = make_operation(GatedLinearParam{});
  const Tensor weight = random_tensor(kF32, {160, 100}, 1);
  for (const Context& context : contexts_per_isa(3)) {
    for (const Layout layout : {Layout::kInt8, Layout::kInt8Group32, Layout::kInt4Group32}) {
      for (const std::int64_t rows : {1, 5, 150}) {
        const Tensor x = random_tensor(kF32, {rows, 100}, 2);
        const auto half = [&](std::int64_t first, Activation activation) {
          const Tensor packed = pack_weight(rows_of(weight, first, first + 80), layout);
          return make_operation(LinearParam{activation})->run({x, packed}, context)[0];
        };
        const Inputs halves{half(0, Activation::kSilu), half(80, Activation::kNone)};
        const Inputs inputs{x, pack_weight(weight, layout)};
        EXPECT_TRUE(
            same_bits(checked_run(*gated, inputs, context),
                      make_operation(ElementwiseParam{ElementwiseOp::kMul})->run(halves, context)));
        EXPECT_TRUE(
            gated->setup({.inputs = inputs}, context).kernels().back().starts_with("gemm_"));
      }
    }
  }
}

}  // namespace
}  // namespace atb::test
