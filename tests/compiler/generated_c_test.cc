// Compiled C against the interpreter, whose routines tests/kernels and tests/expr judge.
#include "compiler/ir.h"
#include "tests/compiler/running.h"

namespace atb::test {
namespace {

using dsl::Value;
using enum DataType;

class GeneratedC : public testing::TestWithParam<DataType> {};
INSTANTIATE_TEST_SUITE_P(Types, GeneratedC, testing::ValuesIn(compiler::computed_types()),
                         [](const auto& each) { return std::string(to_string(each.param)); });

TEST_P(GeneratedC, GivesTheInterpretersBitsForEveryFunctionAndCast) {
  const auto [kernel, inputs] = every_function(GetParam());
  ASSERT_GE(kernel->info().outputs.size(), 20U);
  for (const Context& context : contexts_per_isa()) {
    // The other types differ from f32 in nothing that depends on the instruction set.
    if (GetParam() != kF32 && context.isa() != usual_context().isa()) continue;
    const std::vector<Tensor> expected = kernel->run(inputs, context);
    const std::vector<Tensor> found = kernel->compile(context)->run(inputs, context);
    for (std::size_t i = 0; i < found.size(); ++i) {
      const std::string& name = kernel->info().outputs[i].name;
      if (name == "sin" || name == "cos") {
        EXPECT_TRUE(near(found[i], to_doubles(expected[i]), 2 * spacing(GetParam(), 1))) << name;
      } else {
        EXPECT_TRUE(same_bits(found[i], expected[i])) << name << " on " << context.isa();
      }
    }
  }
}

TEST(GeneratedC, SumsInTheInterpretersOrder) {
  const Value x = dsl::input("x");
  const auto kernel =
      dsl::define("f", {x}, {sum(x * x, {-1}), max(x, {-1})})->kernel({"f32[m, n]"});
  for (const std::int64_t length : {1, 31, 33, 2048, 5000}) {
    const std::vector inputs{random_tensor(kF32, {3, length}, 1)};
    EXPECT_TRUE(always_gives(*kernel, inputs, kernel->run(inputs, usual_context())));
  }
}

TEST(GeneratedC, KeepsNamesAsText) {
  const Parts names{"*/ #error\n", "int", "call",    "a\"b\\", "?\?/", "%s%n",  "Ünï",
                    "x",           "X",   "atb_min", "sqrtf",  "1",    "size_t"};
  dsl::KernelBuilder k(names[0]);
  std::vector<dsl::Array> arrays;
  for (const std::string& name : names) arrays.push_back(k.input(name, "f32[for]"));
  const dsl::Array y = k.output("term", kF32, {arrays[0].size(0)});
  for (const Value& i : k.groups(0, y.size(0), 1, "group")) {
    y(i) = 0;
    for (std::size_t at = 0; at < names.size(); ++at) {
      y(i) += k.let(sqrt(arrays[at](k.let(i * i, names[at]))), names[at]);
    }
  }
  const auto kernel = k.build();
  EXPECT_TRUE(always_gives(*kernel, std::vector(names.size(), floats({2}, {4, 9})),
                           {floats({2}, {26, 39})}));
  const auto compiled = kernel->compile(usual_context());
  EXPECT_EQ(compiled->info().inputs[3].name, names[3]);
  EXPECT_TRUE(throws_error(
      [&] { compiled->run(std::vector(names.size(), floats({3}, {1})), usual_context()); },
      {"index 4", "'*/ #error\\x0a'"}));
}

}  // namespace
}  // namespace atb::test
