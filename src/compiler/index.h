// Loop bounds and positions in arrays.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace atb::compiler {

/// A number in Routine::variables. Every variable is an i64.
using Var = std::int32_t;

/// A constant plus multiples of variables, which is a form that passes can reason about. Any other
/// integer gets a variable of its own. Arithmetic wraps.
class Index {
 public:
  struct Term {
    Var var;
    std::int64_t factor;
    friend bool operator==(const Term&, const Term&) = default;
  };

  Index(std::int64_t constant = 0) : constant_(constant) {}
  static Index of(Var var);

  std::int64_t constant() const { return constant_; }
  /// By ascending variable. No factor is 0.
  std::span<const Term> terms() const { return terms_; }
  bool is_constant() const { return terms_.empty(); }
  std::int64_t factor(Var var) const;
  bool uses(Var var) const { return factor(var) != 0; }
  /// With `value` in place of `var`.
  Index with(Var var, const Index& value) const;

  std::int64_t at(const std::int64_t* values) const {
    auto sum = static_cast<std::uint64_t>(constant_);
    for (const auto& [var, factor] : terms_) {
      sum += static_cast<std::uint64_t>(values[var]) * static_cast<std::uint64_t>(factor);
    }
    return static_cast<std::int64_t>(sum);
  }

  friend Index operator+(const Index& a, const Index& b);
  friend Index operator*(const Index& a, std::int64_t factor);
  friend Index operator-(const Index& a, const Index& b) { return a + b * -1; }
  friend bool operator==(const Index&, const Index&) = default;

 private:
  std::int64_t constant_ = 0;
  std::vector<Term> terms_;
};

/// Keeps of `bounds` only those that may be the least.
void drop_greater(std::vector<Index>& bounds);

}  // namespace atb::compiler
