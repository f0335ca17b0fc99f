#include "devices/binary_cache.h"

#include "atb/error.h"
#include "core/cache.h"

namespace atb::devices {
namespace {

std::filesystem::path entry_of(std::string_view key) {
  return core::cache_folder("kernels") / (core::digest(key) + ".bin");
}

}  // namespace

std::optional<std::string> load_binary(std::string_view key) {
  try {
    return core::read_cache_entry(entry_of(key));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void store_binary(std::string_view key, std::string_view binary) {
  try {
    core::write_cache_entry(entry_of(key), binary);
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): the next run compiles it again.
  }
}

}  // namespace atb::devices
