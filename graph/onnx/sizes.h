// What is known of a size before the inputs are: it is a number times a product of symbols. Equal
// Sizes are equal for every input, so rewrites may rely on them.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <vector>

namespace atb::graph::onnx {

struct Size {
  /// Nothing is known.
  Size() = default;
  Size(std::int64_t number) : factor(number), term(0) {}
  Size(std::int64_t number, std::int32_t product) : factor(number), term(product) {}

  bool is_unknown() const { return term < 0; }
  bool is_number() const { return term == 0; }
  /// Whether both are known, and equal.
  bool is(const Size& other) const { return !is_unknown() && *this == other; }
  /// Whether both are numbers, and not the same one.
  bool differs(const Size& other) const { return is_number() && other.is_number() && !is(other); }

  friend auto operator<=>(const Size&, const Size&) = default;

  /// Positive, unless this is a number.
  std::int64_t factor = 0;
  /// Which product of symbols; 0 is that of none.
  std::int32_t term = -1;
};

using Sizes = std::vector<Size>;

bool are_same(std::span<const Size> a, std::span<const Size> b);

struct Fact;

/// A size that only `setup` knows: that of an axis of a tensor, or else what several broadcast to.
struct Symbol {
  Fact* origin = nullptr;
  std::size_t axis = 0;
  Sizes broadcast{};
  /// How many broadcasts lie within one another.
  std::size_t depth = 0;
};

/// Arithmetic on Sizes. A result that it cannot express is unknown.
class Symbols {
 public:
  Size add(Symbol symbol);
  /// The symbols in a size's product.
  std::vector<Symbol> of(Size size) const;

  Size times(Size a, Size b);
  Size product(std::span<const Size> sizes);
  /// Only where it leaves no remainder.
  Size over(Size a, Size b);
  /// Whether `shape` is sure to have no elements when `size` is 0.
  bool is_empty_with(std::span<const Size> shape, Size size) const;
  Size broadcast(Size a, Size b);
  Sizes broadcast(std::span<const Size> a, std::span<const Size> b);

 private:
  using Term = std::vector<std::size_t>;  // Positions in symbols_, sorted.

  Size with_term(std::int64_t factor, const Term& term);
  const Term& term_of(Size size) const { return terms_[static_cast<std::size_t>(size.term)]; }

  std::vector<Symbol> symbols_;
  std::vector<Term> terms_{Term()};
  std::map<Term, std::int32_t> term_ids_{{Term(), 0}};
  std::map<Sizes, Size> broadcasts_;
};

}  // namespace atb::graph::onnx
