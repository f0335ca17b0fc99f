// Writing files so that a path never has a part of one.
#pragma once

#include <filesystem>
#include <span>
#include <string_view>
#include <system_error>

namespace atb::core {

/// Throws kBadFile: "cannot <what> '<path>': <why>".
[[noreturn]] void fail_on(const std::filesystem::path& path, std::string_view what,
                          const std::error_code& why);
/// errno
std::error_code last_error();

/// A new folder that is removed with all that it holds.
class TemporaryFolder {
 public:
  explicit TemporaryFolder(const std::filesystem::path& parent);
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder();

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

void move_into_place(const std::filesystem::path& from, const std::filesystem::path& to);

/// Writes the pieces end to end. Even after a crash, the path has either all of them or what it had
/// before. Whoever has the old file open or mapped keeps it.
void replace_file(const std::filesystem::path& path, std::span<const std::string_view> pieces);

}  // namespace atb::core
