// What schedules and passes do to the loops, and what they refuse. random_test.cc has their
// results.
#include "tests/compiler/running.h"

namespace atb::test {
namespace {

using dsl::Value;

dsl::Schedule product() {
  const Value a = dsl::input("a");
  const Value b = dsl::input("b");
  return dsl::define("product", {a, b}, {maximum(matmul(a, b), 0)})
      ->schedule({"f32[m, k]", "f32[k, n]"});
}

/// y = c·2, c = b + 1, b = a − 3, a = |x|
dsl::Schedule chain() {
  const Value x = dsl::input("x");
  const Value b = (abs(x).named("a") - 3).named("b");
  return dsl::define("chain", {x}, {(b + 1).named("c") * 2})->schedule({"f32[m, n]"});
}

TEST(Schedule, NamesStagesAndLoops) {
  const dsl::Schedule s = product();
  EXPECT_EQ(s.stages(), (Parts{"matmul", "y"}));
  EXPECT_EQ(s["matmul"].loops(), (Parts{"m", "n", "k"}));
  EXPECT_EQ(s["y"].tile("m", "n", 4, 8).loops(), (Parts{"m_tile", "n_tile", "m", "n"}));
}

TEST(Schedule, AnIllegalChangeSaysWhyAndChangesNothing) {
  const dsl::Schedule s = product();
  const dsl::Stage sums = s["matmul"];
  EXPECT_TRUE(throws_error([&] { s["z"]; }, {"no stage 'z'", "'matmul' or 'y'"}));
  EXPECT_TRUE(throws_error([&] { sums.parallelize("k"); },
                           {"product", "'matmul'", "'k' is reduced", "race"}));
  EXPECT_TRUE(
      throws_error([&] { sums.fuse("n", "k", "f"); }, {"'k' is reduced over, but 'n' is not"}));
  EXPECT_TRUE(throws_error([&] { sums.fuse("m", "k", "f"); }, {"directly within"}));
  EXPECT_TRUE(throws_error([&] { sums.split("m", 0, "o", "i"); }, {"factor is 0"}));
  EXPECT_TRUE(throws_error([&] { sums.split("m", 2, "n", "i"); }, {"loop 'n' already"}));
  EXPECT_TRUE(throws_error([&] { sums.tile("m", "j", 2, 2); }, {"no loop 'j'"}));
  EXPECT_TRUE(throws_error([&] { sums.reorder({"m", "m"}); }, {"twice"}));
  EXPECT_TRUE(throws_error([&] { sums.unroll("n"); }, {"more than 64", "split it"}));
  EXPECT_TRUE(throws_error([&] { sums.stage("y", "m"); }, {"does not read 'y'", "'a' or 'b'"}));
  EXPECT_TRUE(throws_error([&] { s["y"].compute_at("matmul", "m"); }, {"is an output"}));
  EXPECT_EQ(sums.loops(), (Parts{"m", "n", "k"}));
  EXPECT_TRUE(throws_error([&] { sums.fuse("m", "n", "f").vectorize("f"); }, {"fused"}));
}

TEST(Schedule, AnIllegalWholeSaysWhy) {
  const auto refused = [](const std::function<void(const dsl::Schedule&)>& change,
                          const Parts& parts) {
    const dsl::Schedule s = chain();
    change(s);
    return throws_error([&] { s.build(); }, parts);
  };
  EXPECT_TRUE(refused([](auto& s) { s["y"].vectorize("m"); }, {"'m'", "only the innermost"}));
  EXPECT_TRUE(
      refused([](auto& s) { s["a"].compute_at("y", "m"); }, {"'a'", "'b' reads it outside"}));
  EXPECT_TRUE(refused([](auto& s) { s["y"].vectorize("n").stage("c", "n"); },
                      {"nothing can be computed at it"}));
  EXPECT_TRUE(refused([](auto& s) { s["y"].parallelize("m").stage("c", "m", true); },
                      {"'c_local'", "runs in order"}));
  EXPECT_TRUE(refused(
      [](auto& s) {
        s["c"].compute_at("y", "m");
        s["y"].stage("c", "m", true);
      },
      {"'c_local'", "written in its loop"}));
  EXPECT_TRUE(refused(
      [](auto& s) {
        s["y"].split("n", 2, "o", "n").parallelize("m").parallelize("o").parallelize("n");
      },
      {"'n'", "two parallel loops"}));
}

TEST(Passes, EachHasAListing) {
  Parts names;
  for (const dsl::Listing& each : chain().build()->listings()) names.push_back(each.pass);
  EXPECT_EQ(names, (Parts{"written", "infer_bounds", "double_buffer", "simplify", "tile_matrices",
                          "map_vectors", "allocate", "guard", "insert_barriers"}));
}

TEST(Passes, ShrinkALocalArrayToItsTileAndReuseItsMemory) {
  const dsl::Schedule s = chain();
  s["y"].tile("m", "n", 4, 16).vectorize("n");
  for (const char* stage : {"a", "b", "c"}) s[stage].compute_at("y", "n_tile");
  const auto kernel = s.build();
  EXPECT_TRUE(contains(listing(*kernel), {"a: f32[4, 16] in slot 0", "b: f32[4, 16] in slot 1",
                                          "c: f32[4, 16] in slot 0"}));
  const TensorPack pack{.inputs = {Tensor::empty(DataType::kF32, {1000, 1000})}};
  EXPECT_EQ(kernel->setup(pack, usual_context()).workspace_bytes(), 2U * 4 * 16 * sizeof(float));
}

TEST(Passes, MultiplyOnTheMatrixUnitWithOneBarrierForADoubleBuffer) {
  const dsl::Schedule s = product();
  s["y"].tile("m", "n", 50, 70).parallelize("m_tile").vectorize("n");
  s["matmul"]
      .compute_at("y", "n_tile")
      .split("k", 140, "k_tile", "k")
      .reorder({"k_tile", "m", "n", "k"});
  s["matmul"].stage("a", "k_tile", true).stage("b", "k_tile", true);
  const auto kernel = s.build();
  EXPECT_TRUE(contains(listing(*kernel),
                       {"matrix m", "a_local: f32[2, 50, 140]", "b_local: f32[2, 140, 70]"}));
  EXPECT_EQ(occurrences(listing(*kernel, "guard"), "barrier"), 0U);

  const Tensor a = small_integers({53, 300}, 1);
  const Tensor b = small_integers({300, 75}, 2);
  const Doubles left = to_doubles(a);
  const Doubles right = to_doubles(b);
  Doubles c(std::size_t{53} * 75);
  for (std::size_t i = 0; i < c.size(); ++i) {
    for (std::size_t k = 0; k < 300; ++k) c[i] += left[i / 75 * 300 + k] * right[k * 75 + i % 75];
    c[i] = std::max(c[i], 0.0);
  }
  EXPECT_TRUE(always_gives(*kernel, {a, b}, {floats({53, 75}, c)}));
}

}  // namespace
}  // namespace atb::test
