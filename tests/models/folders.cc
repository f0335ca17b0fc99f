#include "tests/models/folders.h"

#include <cctype>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <stdexcept>

namespace atb::test {

namespace fs = std::filesystem;

Folder::Folder() {
  std::string pattern = (fs::temp_directory_path() / "atb-test-XXXXXX").string();
  if (mkdtemp(pattern.data()) == nullptr) throw std::runtime_error("cannot make " + pattern);
  path_ = pattern;
}

Folder::~Folder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path Folder::write(const std::string& name, std::string_view content) const {
  fs::path file = path_ / name;
  fs::create_directories(file.parent_path());
  fs::remove(file);  // An earlier reader may still have it mapped.
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::string to_json(const Settings& settings) {
  std::string text = "{";
  for (const auto& [key, value] : settings) {
    text += (text.size() > 1 ? ", \"" : "\"") + key + "\": " + value;
  }
  return text + "}";
}

std::string safetensors(std::string_view header, std::string_view data) {
  std::string file;
  for (int i = 0; i < 8; ++i) file += static_cast<char>(std::uint64_t{header.size()} >> (8 * i));
  return file.append(header).append(data);
}

std::string safetensors(const Weights& weights, std::size_t misalignment) {
  Settings entries{{"__metadata__", R"({"format": "pt"})"}};
  std::string data;
  for (const auto& [name, tensor] : weights) {
    std::string type(to_string(tensor.dtype()));
    for (char& letter : type) letter = static_cast<char>(std::toupper(letter));
    const auto begin = std::ssize(data);
    data.append(static_cast<const char*>(tensor.data()), tensor.size() * size_of(tensor.dtype()));
    entries[name] = to_json({{"dtype", '"' + type + '"'},
                             {"shape", to_string(tensor.shape())},
                             {"data_offsets", to_string(Dims{begin, std::ssize(data)})}});
  }
  std::string header = to_json(entries);
  while (header.size() % 8 != misalignment) header += ' ';
  return safetensors(header, data);
}

}  // namespace atb::test
