#include "graph/io/operators.h"

#include "atb/registry.h"
#include "graph/io/container.h"
#include "graph/io/definitions.h"
#include "ops/registry.h"

namespace atb::graph::io {
namespace {

void write_value(const ParamValue& value, proto::Param& to) {
  if (const auto* flag = std::get_if<bool>(&value)) to.set_flag(*flag);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) to.set_integer(*integer);
  if (const auto* number = std::get_if<double>(&value)) to.set_number(*number);
  if (const auto* text = std::get_if<std::string>(&value)) to.set_text(*text);
  if (const auto* list = std::get_if<std::vector<std::int64_t>>(&value)) {
    to.mutable_integers()->mutable_values()->Add(list->begin(), list->end());
  }
}

ParamValue read_value(const proto::Param& param) {
  if (param.has_flag()) return param.flag();
  if (param.has_integer()) return std::int64_t{param.integer()};
  if (param.has_number()) return param.number();
  if (param.has_text()) return std::string(param.text());
  if (!param.has_integers()) return {};
  const auto& list = param.integers().values();
  return std::vector<std::int64_t>(list.begin(), list.end());
}

// Whether its type and params make it again. A user's own operator may have taken any name.
bool is_registered(const runtime::Operator& op) {
  const OperationInfo& info = op.info();
  const ops::Registry::Entry* entry = ops::registry().find(info.type);
  if (entry == nullptr) return false;
  return info.library.empty() ? op.param_struct() != nullptr : info.library == entry->info.library;
}

}  // namespace

proto::Operator write_operator(const runtime::Operator& op) {
  proto::Operator saved;
  saved.set_type(op.info().type);
  for (const auto& [name, value] : op.params()) {
    proto::Param& param = *saved.add_params();
    param.set_name(name);
    write_value(value, param);
  }
  if (const auto* defined = dynamic_cast<const compiler::Defined*>(&op)) {
    write_definition(defined->definition(), saved);
    // A reader has limits of its own, and now is the time to hear of them.
    read_operator(saved);
  } else if (!is_registered(op)) {
    core::fail(ErrorCode::kUnsupported,
               "it is code in this program, which no file holds. A graph can be saved with "
               "built-in operators, those of plugin libraries, formulas, and kernels that are "
               "neither compiled nor checked");
  }
  return saved;
}

std::shared_ptr<const Operation> read_operator(const proto::Operator& saved) {
  Params params;
  for (const proto::Param& param : saved.params()) params.emplace(param.name(), read_value(param));
  if (saved.has_formula() || saved.has_kernel()) {
    return compiler::make_defined(read_definition(saved), params);
  }
  return make_operation(saved.type(), params);
}

}  // namespace atb::graph::io
