// Building messages and throwing them.
#pragma once

#include <concepts>
#include <initializer_list>
#include <new>
#include <span>
#include <string>
#include <string_view>

#include "atb/data_type.h"
#include "atb/dims.h"
#include "atb/error.h"

namespace atb::core {

/// One part of a message. Converting at the call keeps the joining out of every caller.
struct Piece {
  Piece(const char* value) : text(value) {}
  Piece(std::string_view value) : text(value) {}
  Piece(const std::string& value) : text(value) {}
  template <std::integral T>
  Piece(T value) : text(std::to_string(value)) {}
  Piece(double value);
  Piece(DataType value) : text(to_string(value)) {}
  Piece(const Dims& value) : text(to_string(value)) {}

  std::string text;
};

std::string concat(std::initializer_list<Piece> pieces);

template <class... Parts>
std::string cat(const Parts&... parts) {
  return concat({Piece(parts)...});
}

template <class... Parts>
[[noreturn, gnu::cold, gnu::noinline]] void fail(ErrorCode code, const Parts&... parts) {
  throw Error(code, cat(parts...));
}

/// Fails with kInvalidArgument.
template <class... Parts>
[[noreturn, gnu::cold]] void refuse(const Parts&... parts) {
  fail(ErrorCode::kInvalidArgument, parts...);
}

/// Throws `error` again, with "where: " before its message.
[[noreturn]] void rethrow_at(std::string_view where, const Error& error);

/// Returns f(), and puts `who` before any error.
template <class F>
auto on_behalf_of(std::string_view who, const F& f) {
  try {
    return f();
  } catch (const Error& error) {
    rethrow_at(who, error);
  } catch (const std::bad_alloc&) {
    fail(ErrorCode::kOutOfMemory, who, ": out of memory");
  }
}

/// A user's text with control characters escaped, so that it stays on one line.
std::string escape(std::string_view text);
/// The same in single quotes.
std::string quote(std::string_view text);

/// "a, b or c"
std::string one_of(std::span<const std::string> choices);

}  // namespace atb::core
