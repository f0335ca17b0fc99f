#include "core/fail.h"

#include <array>
#include <charconv>

namespace atb::core {

Piece::Piece(double value) {
  std::array<char, 32> digits{};
  char* const first = digits.data();
  text.assign(
      first, std::to_chars(first, first + digits.size(), value, std::chars_format::general, 7).ptr);
}

std::string concat(std::initializer_list<Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text;
  return text;
}

void rethrow_at(std::string_view where, const Error& error) {
  fail(error.code(), where, ": ", error.what());
}

std::string escape(std::string_view text) {
  constexpr std::string_view kHex = "0123456789abcdef";
  std::string escaped;
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (byte < 0x20 || byte == 0x7F) {
      escaped += {'\\', 'x', kHex[byte / 16], kHex[byte % 16]};
    } else {
      escaped += c;
    }
  }
  return escaped;
}

std::string quote(std::string_view text) { return cat("'", escape(text), "'"); }

std::string one_of(std::span<const std::string> choices) {
  std::string text;
  for (std::size_t i = 0; i < choices.size(); ++i) {
    if (i > 0) text += i + 1 == choices.size() ? " or " : ", ";
    text += choices[i];
  }
  return text;
}

}  // namespace atb::core
