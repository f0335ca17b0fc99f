#include "tests/ops/table.h"

#include <map>

#include "core/fail.h"

namespace atb::test {
namespace {

std::map<std::string, void (*)(Table&)>& families() {
  static std::map<std::string, void (*)(Table&)> all;
  return all;
}

std::string text_of(const ParamValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return core::cat(*integer);
  if (const auto* real = std::get_if<double>(&value)) return core::cat(*real);
  if (const auto* text = std::get_if<std::string>(&value)) return *text;
  if (const auto* integers = std::get_if<Integers>(&value)) {
    std::string joined;
    for (const std::int64_t each : *integers) joined += core::cat(joined.empty() ? "" : ", ", each);
    return "[" + joined + "]";
  }
  return "unset";
}

}  // namespace

Case Table::make_case(std::shared_ptr<const Operation> operation, Inputs inputs,
                      std::function<Outputs(const Inputs&)> expect) {
  const std::size_t declared = operation->info().inputs.size();
  return {std::move(operation), std::move(inputs),
          [declared, expect = std::move(expect)](Inputs padded) {
            if (padded.size() < declared) padded.resize(declared);
            return expect(padded);
          }};
}

Tensor Table::random(DataType type, const Dims& shape, double low, double high) {
  return random_tensor(type, shape, ++seed_, low, high);
}

Tensor Table::bits(DataType type, const Dims& shape) { return random_bits(type, shape, ++seed_); }

Tensor Table::random_with(const Dims& shape, std::size_t position, double value) {
  Doubles values = to_doubles(random(shape));
  values.at(position) = value;
  return from_doubles(kF32, shape, values);
}

Tensor list(const Integers& values, DataType type) {
  return from_integers(type, {static_cast<std::int64_t>(values.size())}, values);
}

Tensor offsets_of(const Integers& lengths) {
  Integers offsets = {0};
  for (const std::int64_t length : lengths) offsets.push_back(offsets.back() + length);
  return list(offsets);
}

Family::Family(const std::string& name, void (*fill)(Table&)) { families().emplace(name, fill); }

std::vector<std::string> family_names() {
  std::vector<std::string> names;
  for (const auto& [name, fill] : families()) names.push_back(name);
  return names;
}

Table table_of(const std::string& family) {
  Table table;
  families().at(family)(table);
  return table;
}

std::string describe(const Case& each) {
  std::string params;
  for (const auto& [name, value] : each.operation->params()) {
    params += core::cat(params.empty() ? "" : ", ", name, "=", text_of(value));
  }
  std::string inputs;
  for (const Tensor& input : each.inputs) {
    if (!inputs.empty()) inputs += ", ";
    inputs += input.defined() ? core::cat(input.dtype(), " ", input.shape()) : "absent";
  }
  return core::cat(each.operation->info().type, "(", params, ") of ", inputs);
}

}  // namespace atb::test
