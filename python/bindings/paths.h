#pragma once

#include <string>

#include "python/bindings/arguments.h"

namespace atb::python {

/// The bytes of a str or a Path, as the system takes them.
inline std::string to_path(nb::handle given) {
  const nb::module_ os = nb::module_::import_("os");
  if (!PyUnicode_Check(given.ptr()) && !nb::isinstance(given, os.attr("PathLike"))) {
    refuse_type(given, "the path", "a str or a Path");
  }
  const nb::bytes encoded(os.attr("fsencode")(given));
  std::string path(encoded.c_str(), encoded.size());
  if (path.find('\0') != std::string::npos) {
    throw Error(ErrorCode::kInvalidArgument, "the path holds a null character");
  }
  return path;
}

}  // namespace atb::python
