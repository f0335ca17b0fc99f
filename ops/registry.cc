#include "ops/registry.h"

#include <algorithm>
#include <array>

#include "atb/registry.h"
#include "core/fail.h"
#include "core/float_mode.h"

namespace atb {
namespace {

const ops::Registry& registry() {
  // Never destroyed: operations refer to its entries, and may outlive main.
  static const ops::Registry& kRegistry = *[] {
    auto* const built = new ops::Registry;
    ops::register_builtins(*built);
    return built;
  }();
  return kRegistry;
}

/// In the order of ParamValue's alternatives, of which ParamType leaves out the first.
constexpr std::array kKindNames{"none",     "a bool",   "an integer",
                                "a number", "a string", "a list of integers"};

/// The value as the param's own type.
ParamValue checked(const ParamInfo& param, const ParamValue& value) {
  const std::size_t wanted = static_cast<std::size_t>(param.type) + 1;
  if (const auto* integer = std::get_if<std::int64_t>(&value)) {
    if (param.type == ParamType::kFloat) return static_cast<double>(*integer);
    if (param.type == ParamType::kIntList) return std::vector{*integer};
  }
  const bool left_unset = value.index() == 0 && param.default_value.index() == 0;
  if (value.index() != wanted && !left_unset) {
    core::refuse("param ", core::quote(param.name), " must be ", kKindNames[wanted], ", but is ",
                 kKindNames[value.index()]);
  }
  const auto* text = std::get_if<std::string>(&value);
  const auto& choices = param.choices;
  if (text != nullptr && !choices.empty() &&
      std::find(choices.begin(), choices.end(), *text) == choices.end()) {
    core::refuse("param ", core::quote(param.name), " is ", core::quote(*text), ", but must be ",
                 core::one_of(choices));
  }
  return value;
}

Params with_defaults(const OperationInfo& info, const Params& given) {
  Params params;
  for (const ParamInfo& param : info.params) {
    const auto found = given.find(param.name);
    params.emplace(param.name,
                   found == given.end() ? param.default_value : checked(param, found->second));
  }
  for (const auto& [name, value] : given) {
    if (params.contains(name)) continue;
    std::vector<std::string> names;
    names.reserve(info.params.size());
    for (const ParamInfo& param : info.params) names.push_back(param.name);
    core::refuse("there is no param ", core::quote(name), "; it takes ",
                 names.empty() ? "none" : core::one_of(names));
  }
  return params;
}

}  // namespace

void ops::Registry::add(Entry entry) {
  const std::string type = entry.info.type;
  if (!entries_.emplace(type, std::move(entry)).second) {
    core::refuse("the operator type ", core::quote(type), " is registered already");
  }
}

const ops::Registry::Entry& ops::Registry::find(std::string_view type) const {
  const auto found = entries_.find(type);
  if (found == entries_.end()) {
    core::fail(ErrorCode::kNotFound, "there is no operator type ", core::quote(type), "; use ",
               core::one_of(types()));
  }
  return found->second;
}

std::vector<std::string> ops::Registry::types() const {
  std::vector<std::string> names;
  names.reserve(entries_.size());
  for (const auto& [name, entry] : entries_) names.push_back(name);
  return names;
}

std::shared_ptr<Operation> make_operation(std::string_view type, const Params& params) {
  const ops::Registry::Entry& entry = registry().find(type);
  const core::DefaultFloatMode mode;  // Params are narrowed to float.
  try {
    return std::make_shared<Operation>(entry.make(entry.info, with_defaults(entry.info, params)));
  } catch (const Error& error) {
    core::rethrow_at(type, error);
  }
}

// By way of names, so that a struct is checked exactly as they are.
std::shared_ptr<Operation> detail::make_from_struct(std::string_view type, const void* param) {
  return make_operation(type, registry().find(type).read_struct(param));
}

std::vector<std::string> operation_types() { return registry().types(); }

const OperationInfo& operation_info(std::string_view type) { return registry().find(type).info; }

}  // namespace atb
