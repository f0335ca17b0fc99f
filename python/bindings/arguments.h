// Reading Python's arguments. The bindings take them untyped, so that a wrong one raises an
// atb.Error that names it instead of a TypeError that lists signatures.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "atb/context.h"
#include "atb/dims.h"
#include "atb/error.h"

namespace atb::python {

namespace nb = nanobind;

/// An argument that takes any object, None included.
inline auto any_arg(const char* name) { return nb::arg(name).none(); }

/// Throws "<what> has type <type>; expected <expected>".
[[noreturn]] void refuse_type(nb::handle value, std::string_view what, std::string_view expected);

/// Python's repr of a string.
std::string repr_of(std::string_view text);

/// The value of an int, or of anything with __index__ but a bool, if it fits.
std::optional<std::int64_t> try_integer(nb::handle value);
std::int64_t to_integer(nb::handle value, std::string_view what, std::int64_t min = INT64_MIN,
                        std::int64_t max = INT64_MAX);
std::vector<std::int64_t> to_integers(nb::handle values, std::string_view what);
std::vector<std::int32_t> to_tokens(nb::handle given, const std::string& what);
bool to_flag(nb::handle value, std::string_view what);
double to_number(nb::handle value, std::string_view what);
std::string to_text(nb::handle value, std::string_view what);

/// The items of any iterable that has an order and is not text.
nb::tuple to_items(nb::handle values, std::string_view what, std::string_view expected);
bool is_mapping(nb::handle value);
nb::dict to_dict(nb::handle mapping);

/// The C++ object inside an instance of a bound class.
template <class T>
const T& to_instance(nb::handle value, std::string_view what, std::string_view expected) {
  if (!nb::isinstance<T>(value) || !nb::inst_ready(value)) refuse_type(value, what, expected);
  return *nb::inst_ptr<T>(value);
}

/// For None, a context that is made on first use and shared from then on.
const Context& to_context(nb::handle value);

/// A class from atb._records.
nb::object record_type(const char* name);
std::string_view to_string(ErrorCode code);
/// Bytes that are not UTF-8, as in a path, are escaped.
nb::str to_str(std::string_view text);
nb::tuple to_tuple(const Dims& dims);
nb::list to_list(const std::vector<std::string>& texts);

}  // namespace atb::python
