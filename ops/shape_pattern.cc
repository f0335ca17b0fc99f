#include "ops/shape_pattern.h"

#include <algorithm>
#include <charconv>

#include "core/fail.h"

namespace atb::ops {
namespace {

std::string_view trimmed(std::string_view text) {
  while (text.starts_with(' ')) text.remove_prefix(1);
  while (text.ends_with(' ')) text.remove_suffix(1);
  return text;
}

bool is_name(std::string_view text) {
  const auto is_plain = [](char c) {
    return c >= ' ' && c <= '~' && c != ',' && c != '[' && c != ']';
  };
  return text == trimmed(text) && std::ranges::all_of(text, is_plain) &&
         text.find_first_not_of("+-.0123456789") != std::string_view::npos;
}

}  // namespace

std::optional<std::vector<AxisSize>> parse_shape_pattern(std::string_view text) {
  std::string_view rest = trimmed(text);
  if (rest.empty()) return std::nullopt;
  const auto check = [&](bool holds) {
    if (holds) return;
    core::refuse("shape is ", core::quote(text), ", but must list at most ", kMaxRank,
                 " sizes or names, as in '[batch, 3, ?]'");
  };
  check(rest.starts_with('[') && rest.ends_with(']'));
  rest = trimmed(rest.substr(1, rest.size() - 2));
  std::vector<AxisSize> axes;
  for (std::size_t at = 0; !rest.empty() && at <= rest.size();) {
    const std::size_t comma = std::min(rest.find(',', at), rest.size());
    const std::string_view item = trimmed(rest.substr(at, comma - at));
    check(axes.size() < kMaxRank);
    if (is_name(item)) {
      axes.emplace_back(std::string(item == "?" ? "" : item));
    } else {
      std::int64_t size = -1;
      const char* const end = std::to_address(item.end());
      check(std::from_chars(std::to_address(item.begin()), end, size).ptr == end && size >= 0);
      axes.emplace_back(size);
    }
    at = comma + 1;
  }
  return axes;
}

std::string print_shape_pattern(std::span<const AxisSize> axes) {
  std::string text;
  for (const AxisSize& axis : axes) {
    if (!text.empty()) text += ", ";
    if (const auto* name = std::get_if<std::string>(&axis)) {
      text += is_name(*name) ? *name : "?";
    } else {
      text += std::to_string(std::get<std::int64_t>(axis));
    }
  }
  return "[" + text + "]";
}

}  // namespace atb::ops
