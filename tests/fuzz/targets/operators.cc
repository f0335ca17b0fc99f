// A call of any registered operator, alone or as a graph in which some inputs are constants:
//   operator { Softmax { axis: 1 } } inputs: [{dtype: f32 shape: [3, 5]}] constants: 0
#include <algorithm>
#include <map>

#include "atb/graph.h"
#include "tests/fuzz/targets/calls.h"
#include "tests/ops/table.h"
#include "tests/support/checked_run.h"

namespace atb::test::fuzz {
namespace {

ParamValue param_of(const Item& given, const ParamInfo& info) {
  if (given.text == "null") return {};
  if (info.type == ParamType::kBool) return integer(given) != 0;
  if (info.type == ParamType::kInt) return integer(given);
  if (info.type == ParamType::kFloat) return real(given);
  if (info.type == ParamType::kIntList) return integers(given);
  if (info.choices.empty() || given.kind != Item::Kind::kInteger) return given.text;
  return info.choices[static_cast<std::size_t>(integer(given)) % info.choices.size()];
}

std::string param_text(const ParamValue& value, const ParamInfo& info) {
  if (const auto* flag = std::get_if<bool>(&value)) return *flag ? "true" : "false";
  if (const auto* whole = std::get_if<std::int64_t>(&value)) return std::to_string(*whole);
  if (const auto* number = std::get_if<double>(&value)) return std::to_string(*number);
  if (const auto* list = std::get_if<Integers>(&value)) return list_text(*list);
  const auto* text = std::get_if<std::string>(&value);
  if (text == nullptr) return "null";
  if (info.choices.empty()) return in_quotes(*text);
  return std::to_string(std::ranges::find(info.choices, *text) - info.choices.begin());
}

void call_operator(std::string_view input, Stage& reached) {
  const Item tree = parse_text(input);
  const Item& named = at(tree, "operator");
  if (named.items.empty()) return;
  const OperationInfo& info = operation_info(named.items[0].key);
  Params params;
  for (const ParamInfo& param : info.params) {
    if (const Item* given = find(named.items[0], param.name))
      params[param.name] = param_of(*given, param);
  }
  std::shared_ptr<Operation> operation = make_operation(info.type, params);
  std::vector<Tensor> inputs;
  for (const Item* spec : elements(at(tree, "inputs"))) inputs.push_back(tensor_of(*spec));
  const auto constants = static_cast<std::uint64_t>(integer(at(tree, "constants")));
  if (constants != 0 && operation->output_count() <= 64) {
    auto [graph, others] = as_graph(operation, inputs, constants);
    operation = make_operation(std::move(graph));
    inputs = std::move(others);
  }
  call(*operation, inputs, tree, reached);
}

std::string case_text(const Case& each) {
  const OperationInfo& info = each.operation->info();
  const Params params = each.operation->params();
  std::string text = "operator { " + info.type + " {";
  for (const ParamInfo& param : info.params) {
    text += core::cat(" ", param.name, ": ", param_text(params.at(param.name), param));
  }
  text += " }} constants: 0 isa: 0 output_striding: 0 inputs: [";
  for (const Tensor& input : each.inputs) text += spec_of(input) + ",";
  return text + "]";
}

// Some of each operator's small cases, spread evenly over the table.
std::vector<std::string> operator_seeds() {
  constexpr std::size_t kEach = 10;
  std::map<std::string, std::vector<Case>> by_type;
  for (const std::string& family : family_names()) {
    for (const Case& each : table_of(family).cases) {
      if (std::ranges::all_of(each.inputs,
                              [](const Tensor& x) { return x.size() <= kFewElements / 4; })) {
        by_type[each.operation->info().type].push_back(each);
      }
    }
  }
  std::vector<std::string> seeds;
  for (const auto& [type, cases] : by_type) {
    const std::size_t count = std::min(kEach, cases.size());
    for (std::size_t i = 0; i < count; ++i) {
      // With only its first values, a case may be wrong.
      const std::string seed = case_text(cases[i * cases.size() / count]);
      if (try_input(kOperators, seed) == Stage::kRan) seeds.push_back(seed);
    }
  }
  return seeds;
}

}  // namespace

const Target kOperators{"operators", operator_seeds, call_operator};

}  // namespace atb::test::fuzz
