// What drivers have compiled, kept between runs. A cache that cannot be used is an empty one.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace atb::devices {

/// `key` is all that the binary depends on: the source, the options, the device and the driver.
/// A damaged entry counts as missing.
std::optional<std::string> load_binary(std::string_view key);
void store_binary(std::string_view key, std::string_view binary);

}  // namespace atb::devices
