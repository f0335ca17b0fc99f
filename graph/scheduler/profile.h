// Measured times, and the file that keeps them.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>

#include "runtime/step_work.h"

namespace atb::graph::scheduler {

/// Seconds by the amount of work.
using Samples = std::map<runtime::Work, double>;
/// By the kernel's name.
using KernelTimes = std::map<std::string, Samples, std::less<>>;
/// By the back end's identity.
using Profile = std::map<std::string, KernelTimes, std::less<>>;

struct StoredProfile {
  enum class State : std::uint8_t { kSound, kDamaged, kOutOfReach };

  Profile profile{};  ///< Empty if there is no file, or it is not sound.
  State state = State::kSound;
  std::string problem{};
};

/// The option's file, or this machine's if that is empty.
std::filesystem::path profile_path(const std::string& option);

/// Does not throw for a bad file, and parses a file again only when it has changed.
std::shared_ptr<const StoredProfile> read_profile(const std::filesystem::path& path);

/// Adds to what the file holds by now. A damaged one is first renamed, since it may be no profile
/// at all. Throws for one that is from a newer version or cannot be read.
void extend_profile(const std::filesystem::path& path, const Profile& more);

}  // namespace atb::graph::scheduler
