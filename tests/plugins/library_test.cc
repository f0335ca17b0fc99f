// Params, state and failures across the C boundary.
#include <gmock/gmock.h>

#include "atb/atb.h"
#include "tests/plugins/libraries.h"
#include "tests/support/checks.h"

namespace atb::test {
namespace {

using enum ErrorCode;

class Library : public testing::Test {
 protected:
  void SetUp() override { load_plugin(library("features")); }

 public:
  Context context{{.threads = 3}};
};

TEST_F(Library, DeclaresItsParamsTypesAndDocumentation) {
  const OperationInfo& info = operation_info("features.Echo");
  EXPECT_EQ(info.summary, "Gives its params.");
  EXPECT_EQ(info.doc, "At length.");
  EXPECT_EQ(info.library, library("features"));
  ASSERT_EQ(info.params.size(), 6U);
  EXPECT_EQ(info.params[1].doc, "How many.");
  EXPECT_EQ(info.params[2].default_value, ParamValue(2.0));
  EXPECT_THAT(info.params[3].choices, testing::ElementsAre("left", "right"));
  EXPECT_EQ(info.params[5].type, ParamType::kInt);
  EXPECT_EQ(info.params[5].default_value, ParamValue());
}

TEST_F(Library, EachInstanceHasItsOwnStateForAsLongAsAPlanNeedsIt) {
  const auto defaults = make_operation("features.Echo");
  EXPECT_TRUE(near(defaults->run({}, context)[0], {1, 3, 2, 4, -1, 4, 5, 1}));
  const Params params{{"flag", false},   {"count", 7},  {"scale", 0.5},
                      {"side", "right"}, {"list", {9}}, {"limit", 8}};
  auto other = make_operation("features.Echo", params);
  EXPECT_EQ(other->params(), params);
  EXPECT_TRUE(near(other->run({}, context)[0], {0, 7, 0.5, 5, 8, 9, 2}));

  Plan plan = other->setup({}, context);
  other.reset();
  EXPECT_EQ(to_doubles(defaults->run({}, context)[0]).back(), 2);
  plan = {};
  EXPECT_EQ(to_doubles(defaults->run({}, context)[0]).back(), 1);
}

TEST_F(Library, AWrongParamNamesTheLibraryAndTheCause) {
  const auto refused = [](const Params& params, const std::string& cause) {
    return throws_error([&] { make_operation("features.Echo", params); },
                        {"features.Echo", "libfeatures.so", cause}, kInvalidArgument);
  };
  EXPECT_TRUE(refused({{"cuont", 1}}, "no param 'cuont'"));
  EXPECT_TRUE(refused({{"count", 1.5}}, "must be an integer"));
  EXPECT_TRUE(refused({{"side", "up"}}, "left or right"));
}

TEST_F(Library, AnExceptionBecomesAnErrorThatNamesTheNodeAndTheLibrary) {
  const auto run = [&](const std::string& where) {
    make_operation(
        GraphParam{
            .inputs = {"x"},
            .outputs = {"out"},
            .nodes = {{make_operation("features.Throws", {{"where", where}}), {"x"}, {"out"}}}})
        ->run({Tensor::from<float>({1})}, context);
  };
  const std::string name = library("features");
  EXPECT_TRUE(throws_error([&] { run("create"); }, {"features.Throws", name, "trouble in create"}));
  for (const std::string where : {"infer", "setup", "execute", "task"}) {
    EXPECT_TRUE(throws_error([&] { run(where); },
                             {"node 'out' (features.Throws)", name, "trouble in " + where}));
  }
  EXPECT_TRUE(throws_error([&] { run("index"); }, {name, "id 9"}, kOutOfRange));
  EXPECT_TRUE(throws_error([&] { run("memory"); }, {name}, kOutOfMemory));
  EXPECT_TRUE(throws_error([&] { run("integer"); }, {name, "other than a std::exception"}));
  EXPECT_NO_THROW(run("nowhere"));
}

TEST_F(Library, AnOperatorMadeOfItselfIsRefused) {
  EXPECT_TRUE(throws_error([] { make_operation("features.Endless"); }, {"does one use itself?"},
                           kLimitExceeded));
}

}  // namespace
}  // namespace atb::test
