#include "tests/graph/graphs.h"

namespace atb::test {
namespace {

Tensor pair(double a, double b) { return floats({2}, {a, b}); }

// Runs on t = [1, 2]. {kUpdate, {name, "first", "nine"}} sets element 0 to 9.
Outcome run(std::vector<std::string> outputs, std::vector<Node> nodes) {
  return run_both({.inputs = {"t"},
                   .outputs = std::move(outputs),
                   .constants = {{"first", indices({0})},
                                 {"swap", indices({1, 0})},
                                 {"nine", floats({1}, {9})},
                                 {"eye", floats({2, 2}, {1, 0, 0, 1})},
                                 {"c", pair(3, 4)}},
                   .nodes = std::move(nodes)},
                  {pair(1, 2)});
}

Node update(const std::string& from, const std::string& to) {
  return {kUpdate, {from, "first", "nine"}, {to}};
}

TEST(Updates, ReadersOfTheOldNameRunFirst) {
  const Outcome got = run({"before", "after", "u"},
                          {update("t", "u"), {kNeg, {"u"}, {"after"}}, {kNeg, {"t"}, {"before"}}});
  EXPECT_TRUE(same_bits(got.outputs, {pair(-1, -2), pair(-9, -2), pair(9, 2)}));
  EXPECT_EQ(got.outputs[2].data(), got.inputs[0].data());
}

TEST(Updates, OneThatNothingReadsStillRuns) {
  EXPECT_TRUE(near(run({}, {update("t", "u")}).inputs[0], {9, 2}));
}

TEST(Updates, FusionMovesNoReaderPastOne) {
  for (const Node& reader : {Node{kRelu, {"t"}, {"old"}}, Node{kLinear, {"t", "eye"}, {"old"}}}) {
    const Outcome got = run({"y"}, {reader, update("t", "u"), {kAdd, {"old", "u"}, {"y"}}});
    EXPECT_TRUE(near(got.outputs[0], {10, 4}));
    EXPECT_TRUE(got.explains({"not fused: 'y' into 'old': 'u' updates 't' between them"}));
  }
}

TEST(Updates, AnEarlierViewKeepsTheOldValues) {
  const Outcome got =
      run({"y"}, {{TransposeParam{}, {"t"}, {"v"}}, update("t", "u"), {kAdd, {"v", "u"}, {"y"}}});
  EXPECT_TRUE(near(got.outputs[0], {10, 4}));
  EXPECT_TRUE(got.explains({"copied 'v'", "its input is updated"}));
}

TEST(Updates, OneOfAViewLeavesItsSourceAlone) {
  const Outcome got = run({"u"}, {{TransposeParam{}, {"t"}, {"v"}}, update("v", "u")});
  EXPECT_TRUE(near(got.outputs[0], {9, 2}));
  EXPECT_TRUE(near(got.inputs[0], {1, 2}));
}

TEST(Updates, ANodeWhoseOutputIsUpdatedIsNeitherMergedNorFolded) {
  const Outcome merged =
      run({"u", "b"}, {{kNeg, {"t"}, {"a"}}, {kNeg, {"t"}, {"b"}}, update("a", "u")});
  EXPECT_TRUE(same_bits(merged.outputs, {pair(9, -2), pair(-1, -2)}));
  EXPECT_TRUE(merged.explains({"not merged: 'b' with 'a'"}));

  const Outcome folded = run({"u"}, {{kNeg, {"c"}, {"a"}}, update("a", "u")});
  EXPECT_TRUE(near(folded.outputs[0], {9, -4}));
  EXPECT_TRUE(folded.explains({"not folded: 'a': its output is updated"}));
}

TEST(Updates, ANodeMayReadWhatItUpdates) {
  EXPECT_TRUE(near(run({"u"}, {{kUpdate, {"t", "swap", "t"}, {"u"}}}).outputs[0], {2, 1}));
}

TEST(Updates, ANestedGraphUpdatesAfterOuterReadersAndKeepsItsOtherInputs) {
  const GraphParam inner{.inputs = {"table", "same", "first", "nine"},
                         .outputs = {"new", "sum", "same"},
                         .nodes = {update("table", "new"), {kAdd, {"new", "same"}, {"sum"}}}};
  const Outcome got =
      run({"u", "sum", "old", "before"},
          {{inner, {"t", "t", "first", "nine"}, {"u", "sum", "old"}}, {kNeg, {"t"}, {"before"}}});
  EXPECT_TRUE(same_bits(got.outputs, {pair(9, 2), pair(10, 4), pair(1, 2), pair(-1, -2)}));
  EXPECT_EQ(got.outputs[0].data(), got.inputs[0].data());
}

TEST(Updates, EachOutputOfANestedGraphIsATensorOfItsOwn) {
  const GraphParam inner{.inputs = {"x"},
                         .outputs = {"x", "k", "n", "n"},
                         .constants = {{"k", pair(5, 6)}},
                         .nodes = {{kNeg, {"x"}, {"n"}}}};
  const Outcome got =
      run({"x9", "k9", "n9", "n2", "k2"}, {{inner, {"t"}, {"x", "k", "n1", "n2"}},
                                           update("x", "x9"),
                                           update("k", "k9"),
                                           update("n1", "n9"),
                                           {inner, {"t"}, {"_x", "k2", "_n1", "_n2"}}});
  EXPECT_TRUE(
      same_bits(got.outputs, {pair(9, 2), pair(9, 6), pair(9, -2), pair(-1, -2), pair(5, 6)}));
  EXPECT_TRUE(near(got.inputs[0], {1, 2}));
}

}  // namespace
}  // namespace atb::test
