#include "core/cache.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <boost/uuid/name_generator_sha1.hpp>
#include <boost/uuid/uuid_io.hpp>
#include <cstdlib>
#include <fstream>
#include <sstream>

#include "core/fail.h"
#include "core/files.h"

namespace atb::core {

namespace fs = std::filesystem;

namespace {

fs::path base_folder() {
  for (const auto& [variable, below] :
       {std::pair("ATB_CACHE_DIR", ""), {"XDG_CACHE_HOME", "/atb"}, {"HOME", "/.cache/atb"}}) {
    const char* const value = std::getenv(variable);
    if (value != nullptr && *value != '\0') return cat(value, below);
  }
  fail(ErrorCode::kNotFound, "HOME is not set, so set ATB_CACHE_DIR to a folder");
}

}  // namespace

fs::path cache_folder(std::string_view part) {
  const fs::path base = base_folder();
  std::error_code error;
  fs::path folder = fs::absolute(base, error) / part;
  fs::create_directories(base, error);
  struct stat status{};
  if ((mkdir(folder.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
      stat(folder.c_str(), &status) != 0) {
    fail(ErrorCode::kBadFile, "cannot make the cache ", quote(folder.string()), ": ",
         (error ? error : last_error()).message(), "; ATB_CACHE_DIR can move it");
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    fail(ErrorCode::kBadFile, "the cache ", quote(folder.string()),
         " must be yours, and writable by nobody else; ATB_CACHE_DIR can move it");
  }
  return folder;
}

std::string digest(std::string_view bytes) {
  return boost::uuids::to_string(
      boost::uuids::name_generator_sha1(boost::uuids::uuid())(bytes.data(), bytes.size()));
}

std::optional<std::string> read_cache_entry(const fs::path& entry) {
  std::ostringstream text;
  text << std::ifstream(entry, std::ios::binary).rdbuf();
  std::string bytes = std::move(text).str();
  const std::size_t size = bytes.size() - std::min(bytes.size(), digest("").size());
  if (bytes.substr(size) != digest(std::string_view(bytes).substr(0, size))) return std::nullopt;
  bytes.resize(size);
  return bytes;
}

void write_cache_entry(const fs::path& entry, std::string_view bytes) {
  const std::string seal = digest(bytes);
  replace_file(entry, std::array<std::string_view, 2>{bytes, seal});
}

}  // namespace atb::core
