// Between a param struct's fields, described once with Boost.Describe, and values by name.
#pragma once

#include <boost/describe.hpp>
#include <boost/mp11/algorithm.hpp>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "atb/operation_info.h"
#include "core/fail.h"

namespace atb::ops {

/// "kGeluTanh" → "gelu_tanh"
std::string enumerator_name(std::string_view identifier);

/// How a field's type looks from outside.
template <class T>
struct Field;

template <class T, class Stored, ParamType kParamType>
struct PlainField {
  static void declare(ParamInfo& info) { info.type = kParamType; }
  static ParamValue get(const T& field) { return static_cast<Stored>(field); }
  static T make(const ParamValue& value) { return static_cast<T>(std::get<Stored>(value)); }
};

template <>
struct Field<bool> : PlainField<bool, bool, ParamType::kBool> {};
template <>
struct Field<std::int64_t> : PlainField<std::int64_t, std::int64_t, ParamType::kInt> {};
template <>
struct Field<float> : PlainField<float, double, ParamType::kFloat> {};
template <>
struct Field<std::string> : PlainField<std::string, std::string, ParamType::kString> {};
template <>
struct Field<std::vector<std::int64_t>>
    : PlainField<std::vector<std::int64_t>, std::vector<std::int64_t>, ParamType::kIntList> {};

template <class T>
struct Field<std::optional<T>> {
  static void declare(ParamInfo& info) { Field<T>::declare(info); }
  static ParamValue get(const std::optional<T>& field) {
    return field ? Field<T>::get(*field) : ParamValue();
  }
  static std::optional<T> make(const ParamValue& value) {
    if (std::holds_alternative<std::monostate>(value)) return std::nullopt;
    return Field<T>::make(value);
  }
};

template <class E>
  requires std::is_enum_v<E>
struct Field<E> {
  struct Choice {
    E value;
    std::string name;
  };

  static const std::vector<Choice>& choices() {
    // Never destroyed, since the host's own static destructors may use atb.
    static const std::vector<Choice>& all = *[] {
      auto* const list = new std::vector<Choice>;
      boost::mp11::mp_for_each<boost::describe::describe_enumerators<E>>(
          [&](auto each) { list->push_back({each.value, enumerator_name(each.name)}); });
      return list;
    }();
    return all;
  }
  static void declare(ParamInfo& info) {
    info.type = ParamType::kString;
    for (const Choice& choice : choices()) info.choices.push_back(choice.name);
  }
  static ParamValue get(E field) {
    for (const Choice& choice : choices()) {
      if (choice.value == field) return choice.name;
    }
    return std::to_string(static_cast<int>(field));  // Which the registry refuses.
  }
  static E make(const ParamValue& value) {
    for (const Choice& choice : choices()) {
      if (choice.name == std::get<std::string>(value)) return choice.value;
    }
    core::fail(ErrorCode::kInternal, "an unchecked enumerator");
  }
};

/// Calls f(name, field, Field<type of field>{}) for each field of a described struct.
template <class P, class F>
void for_each_field(P& param, const F& f) {
  using Members =
      boost::describe::describe_members<std::remove_const_t<P>, boost::describe::mod_public>;
  boost::mp11::mp_for_each<Members>([&](auto member) {
    auto& field = param.*member.pointer;
    f(member.name, field, Field<std::remove_cvref_t<decltype(field)>>{});
  });
}

template <class P>
Params to_params(const P& param) {
  Params params;
  for_each_field(param, [&](const char* name, const auto& field, auto kind) {
    params.emplace(name, kind.get(field));
  });
  return params;
}

}  // namespace atb::ops
