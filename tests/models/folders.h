// Writing checkpoint files for tests.
#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <string_view>

#include "atb/tensor.h"

namespace atb::test {

using Weights = std::map<std::string, Tensor>;
/// A JSON object: each value is JSON text.
using Settings = std::map<std::string, std::string>;

/// A temporary folder, removed with this object.
class Folder {
 public:
  Folder();
  Folder(const Folder&) = delete;
  Folder& operator=(const Folder&) = delete;
  ~Folder();

  const std::filesystem::path& path() const { return path_; }
  /// Makes or replaces a file, and the folders that lead to it.
  std::filesystem::path write(const std::string& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

std::string to_json(const Settings& settings);

/// A safetensors file with exactly this header.
std::string safetensors(std::string_view header, std::string_view data);
/// A valid one, whose data starts `misalignment` bytes past a multiple of 8.
std::string safetensors(const Weights& weights, std::size_t misalignment = 0);

}  // namespace atb::test
