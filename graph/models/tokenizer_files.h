#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "atb/tensor.h"

namespace atb::models {

/// The files of a model's tokeniser, in its folder or its .atb file. Each is read only on request.
struct TokenizerFiles {
  struct Attached {
    Buffer bytes;
    std::uint32_t checksum = 0;
  };

  /// All that a model may have.
  static std::span<const std::string_view> names();

  std::optional<std::string> read(std::string_view name) const;

  /// The folder, or the .atb file.
  std::filesystem::path path{};
  /// Of an .atb file.
  std::optional<std::map<std::string, Attached, std::less<>>> attached{};
};

}  // namespace atb::models
