// Enumerators by the names that files have for them.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "atb/tensor.h"
#include "core/fail.h"

namespace atb::graph::io {

/// Throws unless to_string gives `name` for an enumerator from `first` to `last`.
template <class E>
E enumerator_named(std::string_view name, E first, E last, std::string_view what) {
  std::vector<std::string> known;
  for (auto i = static_cast<int>(first); i <= static_cast<int>(last); ++i) {
    if (to_string(static_cast<E>(i)) == name) return static_cast<E>(i);
    known.emplace_back(to_string(static_cast<E>(i)));
  }
  core::fail(ErrorCode::kBadFile, "the ", what, " is ", core::quote(name), ", but must be ",
             core::one_of(known));
}

inline DataType data_type_named(std::string_view name, DataType last = DataType::kF64) {
  return enumerator_named(name, DataType::kBool, last, "data type");
}

}  // namespace atb::graph::io
