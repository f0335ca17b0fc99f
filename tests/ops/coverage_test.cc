// Holds the table to what the registry says exists, so nothing new can go untested.
#include <gtest/gtest.h>

#include <algorithm>
#include <map>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

void expect_params_covered(const OperationInfo& info, const std::vector<Case>& cases) {
  for (const ParamInfo& param : info.params) {
    std::vector<ParamValue> seen;
    seen.reserve(cases.size());
    for (const Case& each : cases) seen.push_back(each.operation->params().at(param.name));
    EXPECT_LT(std::ranges::count(seen, param.default_value), std::ssize(seen))
        << "no case sets " << param.name;
    for (const std::string& choice : param.choices) {
      EXPECT_GT(std::ranges::count(seen, ParamValue(choice)), 0)
          << "no case has " << param.name << " = " << choice;
    }
  }
}

void expect_inputs_covered(const OperationInfo& info, const std::vector<Case>& cases) {
  for (std::size_t i = 0; i < info.inputs.size(); ++i) {
    const InputInfo& input = info.inputs[i];
    std::vector<DataType> types = input.data_types;
    if (input.optional) types.push_back(kNone);
    for (const DataType type : types) {
      const auto has_type = [&](const Case& each) {
        return (i < each.inputs.size() ? each.inputs[i].dtype() : kNone) == type;
      };
      EXPECT_TRUE(std::ranges::any_of(cases, has_type))
          << "no case has " << input.name << " of type " << to_string(type);
    }
    EXPECT_TRUE(!input.accepts_packed || std::ranges::any_of(cases, &Case::packable))
        << "no case packs " << input.name;
  }
}

TEST(TableOfCases, CoversEveryOperatorParamAndInputType) {
  std::map<std::string, Table> by_type;
  for (const std::string& family : family_names()) {
    const Table table = table_of(family);
    for (const Case& each : table.cases) by_type[each.operation->info().type].cases.push_back(each);
    for (const BadCall& call : table.bad_calls) by_type[call.type].bad_calls.push_back(call);
  }
  for (const std::string& type : operation_types()) {
    SCOPED_TRACE(type);
    const Table& table = by_type[type];
    EXPECT_FALSE(table.cases.empty());
    EXPECT_FALSE(table.bad_calls.empty());
    expect_params_covered(operation_info(type), table.cases);
    expect_inputs_covered(operation_info(type), table.cases);
  }
}

}  // namespace
}  // namespace atb::test
