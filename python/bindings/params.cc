#include "python/bindings/params.h"

#include <variant>

namespace atb::python {
namespace {

ParamValue to_param(nb::handle given, const std::string& what) {
  // NumPy's and PyTorch's scalars and arrays become Python's own.
  const nb::object value =
      nb::hasattr(given, "tolist") ? given.attr("tolist")() : nb::borrow(given);
  if (value.is_none()) return {};
  if (PyBool_Check(value.ptr())) return value.ptr() == Py_True;
  if (PyLong_Check(value.ptr())) return to_integer(value, what);
  if (PyFloat_Check(value.ptr())) return PyFloat_AsDouble(value.ptr());
  if (PyUnicode_Check(value.ptr())) return to_text(value, what);
  return to_integers(to_items(value, what, "a bool, a number, a str or a list of integers"), what);
}

nb::object from_param(const ParamValue& value) {
  if (const auto* flag = std::get_if<bool>(&value)) return nb::bool_(*flag);
  if (const auto* integer = std::get_if<std::int64_t>(&value)) return nb::int_(*integer);
  if (const auto* number = std::get_if<double>(&value)) return nb::float_(*number);
  if (const auto* text = std::get_if<std::string>(&value)) return to_str(*text);
  if (const auto* integers = std::get_if<std::vector<std::int64_t>>(&value)) {
    nb::list list;
    for (const std::int64_t integer : *integers) list.append(integer);
    return list;
  }
  return nb::none();
}

nb::object from_declared(const std::optional<std::vector<AxisSize>>& shape) {
  if (!shape) return nb::none();
  nb::list axes;
  for (const AxisSize& axis : *shape) {
    if (const auto* name = std::get_if<std::string>(&axis)) {
      axes.append(to_str(*name));
    } else {
      axes.append(std::get<std::int64_t>(axis));
    }
  }
  return nb::tuple(axes);
}

const char* name_of(ParamType type) {
  switch (type) {
    case ParamType::kBool:
      return "bool";
    case ParamType::kInt:
      return "int";
    case ParamType::kFloat:
      return "float";
    case ParamType::kString:
      return "string";
    case ParamType::kIntList:
      break;
  }
  return "int_list";
}

}  // namespace

Params to_params(const nb::kwargs& keywords) {
  Params params;
  for (const auto [key, value] : keywords) {
    const std::string name = to_text(key, "a param's name");
    params[name] = to_param(value, "param " + repr_of(name));
  }
  return params;
}

nb::dict from_params(const Params& params) {
  nb::dict result;
  for (const auto& [name, value] : params) result[to_str(name)] = from_param(value);
  return result;
}

nb::object from_info(const OperationInfo& info) {
  nb::list params;
  for (const ParamInfo& param : info.params) {
    params.append(record_type("ParamInfo")(to_str(param.name), name_of(param.type),
                                           from_param(param.default_value), to_list(param.choices),
                                           to_str(param.doc)));
  }
  nb::list inputs;
  for (const InputInfo& input : info.inputs) {
    nb::list types;
    for (const DataType type : input.data_types) types.append(to_str(to_string(type)));
    inputs.append(record_type("InputInfo")(to_str(input.name), types, input.optional,
                                           input.variadic, input.decides_shape, input.updated,
                                           input.accepts_packed, from_declared(input.shape)));
  }
  nb::list outputs;
  for (const OutputInfo& output : info.outputs) {
    nb::object same_as = nb::none();
    if (output.same_as_input) same_as = nb::int_(*output.same_as_input);
    outputs.append(
        record_type("OutputInfo")(to_str(output.name), output.optional, output.variadic, same_as));
  }
  return record_type("OperationInfo")(to_str(info.type), to_str(info.summary), params, inputs,
                                      outputs, to_list(info.devices), to_str(info.doc),
                                      to_str(info.library));
}

nb::object from_status(const Status& status) {
  return record_type("Status")(to_str(to_string(status.code())), to_str(status.message()));
}

nb::list from_descs(const std::vector<TensorDesc>& descs) {
  const nb::object type = record_type("TensorDesc");
  nb::list result;
  for (const TensorDesc& desc : descs) {
    result.append(type(to_str(to_string(desc.dtype)), to_tuple(desc.shape)));
  }
  return result;
}

}  // namespace atb::python
