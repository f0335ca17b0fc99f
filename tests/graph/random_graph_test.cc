#include "tests/graph/random_graph.h"

#include <cstdlib>
#include <map>

namespace atb::test {
namespace {

// ATB_TEST_GRAPHS asks for a longer search.
std::uint64_t graph_count() {
  constexpr std::uint64_t kLeast = 400;
  const char* wanted = std::getenv("ATB_TEST_GRAPHS");
  return std::max<std::uint64_t>(kLeast, wanted ? std::strtoull(wanted, nullptr, 10) : 0);
}

TEST(RandomGraphs, GiveTheSameBitsOptimisedPlainAndNodeByNode) {
  const Context threaded({.threads = 3});
  std::string explained;
  std::map<std::string, int> seen;
  for (const char* sign :
       {"folded into", "dropped as", "merged as duplicates", "merged with sibling",
        "\npacked:", "not packed", "a view,", "in place of", "between them", "is broadcast to",
        "when its input is updated", "through a view", "before the update"}) {
    seen[sign] = 0;
  }
  for (std::uint64_t seed = 0; seed < graph_count(); ++seed) {
    SCOPED_TRACE(testing::Message() << "seed " << seed);
    RandomGraph graph;
    ASSERT_NO_THROW(graph = random_graph(seed));
    for (const bool optimize : {false, true}) {
      graph.param.optimize = optimize;
      const Context& on = optimize ? threaded : context();
      Outcome got;
      ASSERT_NO_THROW(got = run_guarded(GraphOperation(graph.param), graph.inputs, on));
      explained = got.plan.explain();
      ASSERT_TRUE(same_bits(got.outputs, graph.outputs)) << explained;
      ASSERT_TRUE(same_bits(got.inputs, graph.inputs_after)) << explained;
    }
    for (auto& [sign, count] : seen) count += explained.find(sign) != std::string::npos ? 1 : 0;
  }
  for (const auto& [sign, count] : seen) EXPECT_GT(count, 0) << "no graph reached: " << sign;
}

}  // namespace
}  // namespace atb::test
