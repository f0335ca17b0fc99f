#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "atb/tensor.h"
#include "graph/models/json.h"
#include "graph/models/mapped_file.h"

namespace atb::models {

/// One .safetensors file: a 64-bit length, a JSON header of that length, then the tensors' bytes.
class Safetensors {
 public:
  /// Checks that the tensors lie within the file and apart. Their types and shapes are checked
  /// when they are read, so one that is never needed may be of any type.
  explicit Safetensors(const std::filesystem::path& path);

  bool contains(std::string_view name) const { return ranges_.contains(name); }

  /// Mapped and read-only, or a copy if the file does not align it to its element size.
  Tensor tensor(std::string_view name) const;

 private:
  /// Counted from the end of the header.
  struct Range {
    std::uint64_t begin = 0;
    std::uint64_t end = 0;
  };

  void check_ranges() const;

  MappedFile file_;
  Json header_;
  std::uint64_t data_start_ = 0;
  std::map<std::string, Range, std::less<>> ranges_;
};

}  // namespace atb::models
