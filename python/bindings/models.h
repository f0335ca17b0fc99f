// The methods that Encoder and Decoder share.
#pragma once

#include <optional>
#include <string>

#include "python/bindings/gil.h"
#include "python/bindings/paths.h"

namespace atb::python {

template <class Model>
void save_model(const Model& self, nb::handle given) {
  const std::string path = to_path(given);
  const WithoutGil unlocked;
  self.save(path);
}

template <class Model>
nb::object tokenizer_file(const Model& self, nb::handle name) {
  const std::optional<std::string> content = self.tokenizer_file(to_text(name, "the name"));
  if (!content) return nb::none();
  return nb::bytes(content->data(), content->size());
}

}  // namespace atb::python
