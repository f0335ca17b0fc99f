// Compiled C against the interpreter, whose routines tests/kernels and tests/expr judge.
#include <cmath>

#include "expr/op_table.h"
#include "tests/compiler/running.h"

namespace atb::test {
namespace {

using dsl::Value;
using enum DataType;

constexpr std::array kTypes{kBool, kU8, kI8, kU16, kI16, kU32, kI32, kI64, kF16, kBf16, kF32};

/// Special values, ordinary ones, and any bits at all.
Tensor awkward(DataType type, std::uint64_t seed) {
  constexpr std::int64_t kEach = 1500;
  const Tensor all = random_bits(type, {2 * kEach}, seed);
  if (type == kBool) return all;
  copy_elements(random_tensor(type, {kEach}, seed, -12, 12), rows_of(all, 0, kEach));
  const Doubles special =
      is_real(type)
          ? Doubles{0, -0.0, 1, -1, 0.5, 2.5, INFINITY, -INFINITY, NAN, 65520, -100}
          : to_doubles(from_integers(type, {4}, {0, 1, -1, INT64_MIN >> (64 - 8 * size_of(type))}));
  // Each pair of them meets, between two seeds in a row.
  Doubles pairs;
  for (std::size_t i = 0; i < special.size() * special.size(); ++i) {
    pairs.push_back(special[seed % 2 == 0 ? i % special.size() : i / special.size()]);
  }
  copy_elements(from_doubles(type, {std::ssize(pairs)}, pairs), rows_of(all, 0, std::ssize(pairs)));
  return all;
}

class GeneratedC : public testing::TestWithParam<DataType> {};
INSTANTIATE_TEST_SUITE_P(Types, GeneratedC, testing::ValuesIn(kTypes),
                         [](const auto& each) { return std::string(to_string(each.param)); });

TEST_P(GeneratedC, GivesTheInterpretersBitsForEveryFunctionAndCast) {
  const std::vector arguments{dsl::input("a"), dsl::input("b"), dsl::input("c")};
  const std::vector inputs{awkward(GetParam(), 1), awkward(GetParam(), 2), awkward(GetParam(), 3)};
  std::vector<Value> outputs;
  const auto add = [&](const Value& output, std::string_view name) {
    if (dsl::define("f", arguments, {output})->validate({.inputs = inputs})) {
      outputs.push_back(output.named(std::string(name)));
    }
  };
  for (const expr::OpInfo& info : expr::all_ops()) {
    if (info.op <= expr::Op::kNarrow || !expr::has_text_form(info.op)) continue;
    std::vector operands(arguments.begin(), arguments.begin() + info.arity);
    if (info.op == expr::Op::kWhere) operands[0] = cast(operands[0], kBool);
    add(dsl::call(info.name, operands), info.name);
  }
  for (const DataType to : kTypes) add(cast(arguments[0], to), to_string(to));
  ASSERT_GE(outputs.size(), 20U);

  const std::string signature = std::string(to_string(GetParam())) + "[n]";
  const auto kernel =
      dsl::define("all", arguments, outputs)->schedule({signature, signature, signature}).build();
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
