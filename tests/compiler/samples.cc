#include "tests/compiler/samples.h"

#include <cmath>

#include "compiler/ir.h"
#include "expr/op_table.h"

namespace atb::test {
namespace {

using dsl::Value;
using enum DataType;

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

}  // namespace

Tensor small_integers(const Dims& shape, std::uint64_t seed, DataType type) {
  if (count_of(shape) == 0) return Tensor::empty(type, shape);
  return from_doubles(type, shape, to_doubles(random_tensor(DataType::kI32, shape, seed, -3, 3)));
}

Sample every_function(DataType type) {
  const std::vector arguments{dsl::input("a"), dsl::input("b"), dsl::input("c")};
  const std::vector<Tensor> inputs{awkward(type, 1), awkward(type, 2), awkward(type, 3)};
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
  for (const DataType to : compiler::computed_types()) add(cast(arguments[0], to), to_string(to));

  const std::string signature = std::string(to_string(type)) + "[n]";
  const auto kernel =
      dsl::define("all", arguments, outputs)->schedule({signature, signature, signature}).build();
  return {kernel, inputs};
}

}  // namespace atb::test
