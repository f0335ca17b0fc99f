// atb.dsl.Value, and the functions that python/atb/dsl.py gives their public form.
#include <array>

#include "python/bindings/dsl.h"
#include "python/bindings/tensors.h"

namespace atb::python {
namespace {

using dsl::Value;

struct Infix {
  const char* method;
  const char* reflected;
  const char* function;
};

constexpr auto kInfixes = std::to_array<Infix>({
    {"__add__", "__radd__", "add"},
    {"__sub__", "__rsub__", "sub"},
    {"__mul__", "__rmul__", "mul"},
    {"__truediv__", "__rtruediv__", "div"},
    {"__floordiv__", "__rfloordiv__", "floor_div"},
    {"__mod__", "__rmod__", "mod"},
    {"__pow__", "__rpow__", "pow"},
    {"__and__", "__rand__", "and"},
    {"__or__", "__ror__", "or"},
    {"__xor__", "__rxor__", "xor"},
    {"__lt__", nullptr, "less"},
    {"__le__", nullptr, "less_equal"},
    {"__gt__", nullptr, "greater"},
    {"__ge__", nullptr, "greater_equal"},
    {"__eq__", nullptr, "equal"},
    {"__ne__", nullptr, "not_equal"},
});

Value operand(nb::handle given) { return to_value(given, "an operand"); }

[[noreturn]] void refuse_python_use(const Value& /*self*/) {
  throw Error(
      ErrorCode::kInvalidArgument,
      "a dsl.Value is not known until its operator runs, so Python cannot test it or count to "
      "it; use dsl.select, '&' and '|', or a kernel builder's when and loop");
}

void bind_value(nb::module_& module) {
  nb::class_<Value> value(module, "Value",
                          "Stands for a tensor or a number that an operator will compute.");
  for (const auto& [method, reflected, name] : kInfixes) {
    const char* const function = name;
    value.def(
        method,
        [function](const Value& a, nb::handle b) { return dsl::call(function, {a, operand(b)}); },
        nb::arg().none());
    if (reflected == nullptr) continue;
    value.def(
        reflected,
        [function](const Value& b, nb::handle a) { return dsl::call(function, {operand(a), b}); },
        nb::arg().none());
  }
  value.def("__matmul__", [](const Value& a, nb::handle b) { return dsl::matmul(a, operand(b)); })
      .def("__neg__", [](const Value& a) { return -a; })
      .def("__invert__", [](const Value& a) { return !a; })
      .def("__abs__", &dsl::abs)
      .def("__bool__", &refuse_python_use)
      .def("__index__", &refuse_python_use)
      .def(
          "named",
          [](const Value& self, nb::handle name) { return self.named(to_text(name, "the name")); },
          any_arg("name"), "The same value, as a stage that a schedule can refer to.");
  // NumPy's scalars then leave the operation to Value.
  value.attr("__array_ufunc__") = nb::none();
}

template <auto kReduce>
Value reduce(nb::handle x, nb::handle axes, nb::handle keep_dims) {
  std::vector<std::int64_t> list;
  if (const auto one = try_integer(axes)) {
    list.push_back(*one);
  } else if (!axes.is_none()) {
    list = to_integers(axes, "axes");
    if (list.empty()) return operand(x);  // As in NumPy. To C++ it would mean all.
  }
  return kReduce(operand(x), list, to_flag(keep_dims, "keep_dims"));
}

}  // namespace

Value to_value(nb::handle given, std::string_view what) {
  if (nb::isinstance<Value>(given)) return to_instance<Value>(given, what, "");
  if (PyBool_Check(given.ptr())) return given.ptr() == Py_True ? 1 : 0;
  if (const auto integer = try_integer(given)) return *integer;
  if (!nb::isinstance(given, nb::module_::import_("numbers").attr("Real"))) {
    refuse_type(given, what, "a dsl.Value or a number; pass an array as an input");
  }
  return to_number(given, what);
}

std::vector<Value> to_values(nb::handle given, std::string_view what) {
  if (!PyList_Check(given.ptr()) && !PyTuple_Check(given.ptr())) return {to_value(given, what)};
  std::vector<Value> values;
  for (const nb::handle item : given) values.push_back(to_value(item, what));
  return values;
}

void bind_dsl_values(nb::module_& module) {
  bind_value(module);
  const auto any = nb::arg().none();
  module
      .def(
          "dsl_input", [](nb::handle name) { return dsl::input(to_text(name, "the name")); }, any)
      .def(
          "dsl_param",
          [](nb::handle name, nb::handle value) {
            const std::string text = to_text(name, "the name");
            return dsl::param(text, to_number(value, "the default of " + repr_of(text)));
          },
          any, any)
      .def(
          "dsl_call",
          [](nb::handle function, nb::handle arguments) {
            return dsl::call(to_text(function, "the function"),
                             to_values(arguments, "an argument"));
          },
          any, any)
      .def(
          "dsl_cast",
          [](nb::handle x, nb::handle to) { return dsl::cast(operand(x), to_data_type(to)); }, any,
          any)
      .def(
          "dsl_broadcast",
          [](nb::handle x, nb::handle like) { return dsl::broadcast(operand(x), operand(like)); },
          any, any)
      .def(
          "dsl_matmul",
          [](nb::handle a, nb::handle b, nb::handle transpose_b) {
            return dsl::matmul(operand(a), operand(b), to_flag(transpose_b, "transpose_b"));
          },
          any, any, any)
      .def("dsl_sum", &reduce<dsl::sum>, any, any, any)
      .def("dsl_mean", &reduce<dsl::mean>, any, any, any)
      .def("dsl_max", &reduce<dsl::max>, any, any, any)
      .def("dsl_min", &reduce<dsl::min>, any, any, any)
      .def(
          "dsl_hook",
          [](nb::handle function) {
            if (PyCallable_Check(function.ptr()) == 0)
              refuse_type(function, "the hook", "a function");
            return to_str(dsl::hook([&](Value score, Value head, Value query, Value key) {
              const nb::object result =
                  function(std::move(score), std::move(head), std::move(query), std::move(key));
              const Value value = to_value(result, "the hook's result");
              return PyBool_Check(result.ptr()) ? dsl::cast(value, DataType::kBool) : value;
            }));
          },
          any);
}

}  // namespace atb::python
