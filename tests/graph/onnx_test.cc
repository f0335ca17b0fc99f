// The importer where sanitizers can see it. Its results are checked from Python.
#include <filesystem>
#include <fstream>
#include <numeric>
#include <random>
#include <sstream>

#include "tests/graph/graphs.h"

namespace atb::test {
namespace {

namespace fs = std::filesystem;

fs::path sample() { return fs::path(ATB_TEST_DATA) / "keras_model.onnx"; }

TEST(Onnx, AClassifierGivesTheSameProbabilitiesRewrittenOrNot) {
  const Tensor images = noise({3, 21, 13, 3});
  const Tensor plain = run_guarded(*load_graph(sample(), {.optimize = false}), {images}).outputs[0];
  const Doubles expected = to_doubles(plain);
  EXPECT_NEAR(std::reduce(expected.begin(), expected.end()), 3, 1e-5);
  EXPECT_TRUE(near(run_guarded(*load_graph(sample()), {images}).outputs[0], expected, 1e-5));
}

TEST(Onnx, ADamagedModelRunsOrIsRefused) {
  std::ostringstream whole;
  whole << std::ifstream(sample(), std::ios::binary).rdbuf();
  const fs::path path =
      fs::path(testing::TempDir()) / ("atb-" + std::to_string(std::random_device()()) + ".onnx");
  std::mt19937_64 random(1);
  int refused = 0;
  constexpr int kTrials = 300;
  for (int trial = 0; trial < kTrials; ++trial) {
    std::string bytes = whole.str();
    for (int i = 0; i < 3; ++i) bytes[random() % bytes.size()] = static_cast<char>(random() % 8);
    std::ofstream(path, std::ios::binary) << bytes;
    try {
      load_graph(path)->run({noise({1, 8, 8, 3})}, context());
    } catch (const Error& error) {
      EXPECT_NE(error.code(), ErrorCode::kInternal) << error.what();
      ++refused;
    }
  }
  fs::remove(path);
  EXPECT_GT(refused, 0);
  EXPECT_LT(refused, kTrials);
}

}  // namespace
}  // namespace atb::test
