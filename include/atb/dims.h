#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "atb/error.h"

namespace atb {

inline constexpr std::size_t kMaxRank = 8;

/// A shape or its strides, outermost first: up to kMaxRank integers, held without allocation.
class Dims {
 public:
  using value_type = std::int64_t;
  using const_iterator = const std::int64_t*;

  Dims() = default;
  Dims(std::initializer_list<std::int64_t> values)
      : Dims(std::span(values.begin(), values.size())) {}
  Dims(const std::vector<std::int64_t>& values) : Dims(std::span(values.data(), values.size())) {}
  explicit Dims(std::span<const std::int64_t> values) {
    for (const std::int64_t value : values) push_back(value);
  }

  std::size_t size() const noexcept { return size_; }
  bool empty() const noexcept { return size_ == 0; }
  std::int64_t operator[](std::size_t i) const noexcept { return values_[i]; }
  std::int64_t& operator[](std::size_t i) noexcept { return values_[i]; }
  std::int64_t back() const noexcept { return values_[size_ - 1]; }
  std::int64_t& back() noexcept { return values_[size_ - 1]; }
  const std::int64_t* begin() const noexcept { return values_.data(); }
  const std::int64_t* end() const noexcept { return values_.data() + size_; }
  std::int64_t* begin() noexcept { return values_.data(); }
  std::int64_t* end() noexcept { return values_.data() + size_; }

  /// Throws past kMaxRank.
  void push_back(std::int64_t value) {
    if (size_ >= kMaxRank) refuse_rank();
    values_[size_++] = value;
  }
  void pop_back() noexcept { values_[--size_] = 0; }

  friend bool operator==(const Dims& a, const Dims& b) noexcept {
    if (a.size_ != b.size_) return false;
    for (std::size_t i = 0; i < a.size_; ++i) {
      if (a[i] != b[i]) return false;
    }
    return true;
  }

 private:
  // Inline, since plugins use this class without linking to libatb.
  [[noreturn, gnu::cold, gnu::noinline]] static void refuse_rank() {
    throw Error(ErrorCode::kLimitExceeded,
                "a tensor's rank is at most 8, but this one has more axes");
  }

  std::size_t size_ = 0;
  std::array<std::int64_t, kMaxRank> values_{};
};

/// "[128, 384]"
inline std::string to_string(const Dims& dims) {
  std::string text = "[";
  for (std::size_t i = 0; i < dims.size(); ++i) {
    if (i > 0) text += ", ";
    text += std::to_string(dims[i]);
  }
  return text + "]";
}

}  // namespace atb
