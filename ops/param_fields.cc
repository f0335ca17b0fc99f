#include "ops/param_fields.h"

namespace atb::ops {

std::string enumerator_name(std::string_view identifier) {
  std::string name;
  for (const char c : identifier.substr(1)) {
    const bool is_upper = c >= 'A' && c <= 'Z';
    if (is_upper && !name.empty()) name += '_';
    name += is_upper ? static_cast<char>(c - 'A' + 'a') : c;
  }
  return name;
}

}  // namespace atb::ops
