#include "graph/onnx/sizes.h"

#include <algorithm>
#include <iterator>
#include <utility>

namespace atb::graph::onnx {
namespace {

// Of the symbols in a product, and the sizes in a broadcast. It keeps each step's time constant.
constexpr std::size_t kMostParts = 8;

}  // namespace

bool are_same(std::span<const Size> a, std::span<const Size> b) {
  return std::ranges::equal(a, b, [](const Size& x, const Size& y) { return x.is(y); });
}

Size Symbols::add(Symbol symbol) {
  symbols_.push_back(std::move(symbol));
  return with_term(1, {symbols_.size() - 1});
}

std::vector<Symbol> Symbols::of(Size size) const {
  std::vector<Symbol> found;
  for (const std::size_t id : term_of(size)) found.push_back(symbols_[id]);
  return found;
}

Size Symbols::with_term(std::int64_t factor, const Term& term) {
  if (factor == 0 || term.empty()) return factor;
  if (factor < 0 || term.size() > kMostParts) return {};
  const auto [at, is_new] = term_ids_.try_emplace(term, static_cast<std::int32_t>(terms_.size()));
  if (is_new) terms_.push_back(term);
  return {factor, at->second};
}

Size Symbols::times(Size a, Size b) {
  std::int64_t factor = 0;
  if (a.is_unknown() || b.is_unknown() || __builtin_mul_overflow(a.factor, b.factor, &factor)) {
    return {};
  }
  Term term;
  std::ranges::merge(term_of(a), term_of(b), std::back_inserter(term));
  return with_term(factor, term);
}

Size Symbols::product(std::span<const Size> sizes) {
  Size result = 1;
  for (const Size size : sizes) result = times(result, size);
  return result;
}

Size Symbols::over(Size a, Size b) {
  if (a.is_unknown() || b.is_unknown() || b.factor <= 0 || a.factor % b.factor != 0 ||
      !std::ranges::includes(term_of(a), term_of(b))) {
    return {};
  }
  Term term;
  std::ranges::set_difference(term_of(a), term_of(b), std::back_inserter(term));
  return with_term(a.factor / b.factor, term);
}

bool Symbols::is_empty_with(std::span<const Size> shape, Size size) const {
  // What a size broadcasts to is 0 whenever that size is.
  const auto follows = [&](std::size_t id, std::size_t other) {
    const Sizes& parts = symbols_[id].broadcast;
    const Sizes& wider = symbols_[other].broadcast;
    return id == other || (!parts.empty() && std::ranges::includes(wider, parts)) ||
           std::ranges::any_of(
               wider, [&](Size part) { return std::ranges::count(term_of(part), id) > 0; });
  };
  return std::ranges::all_of(term_of(size), [&](std::size_t id) {
    return std::ranges::any_of(shape, [&](Size own) {
      return std::ranges::any_of(term_of(own),
                                 [&](std::size_t other) { return follows(id, other); });
    });
  });
}

Size Symbols::broadcast(Size a, Size b) {
  if (a.is(1) || a.is(b)) return b;
  // Beside a number other than 1, a size is that number or 1, or else `setup` refuses the call.
  if (b.is(1) || a.is_number()) return a;
  if (b.is_number()) return b;
  if (a.is_unknown() || b.is_unknown()) return {};
  Sizes parts;
  for (const Size size : {a, b}) {
    const Term& term = term_of(size);
    const Sizes& own = symbols_[term[0]].broadcast;
    if (size.factor == 1 && term.size() == 1 && !own.empty()) {
      parts.insert(parts.end(), own.begin(), own.end());
    } else {
      parts.push_back(size);
    }
  }
  std::ranges::sort(parts);
  parts.erase(std::unique(parts.begin(), parts.end()), parts.end());
  std::size_t depth = 0;
  for (const Size part : parts) {
    for (const std::size_t id : term_of(part)) depth = std::max(depth, symbols_[id].depth + 1);
  }
  if (parts.size() > kMostParts || depth > kMostParts) return {};
  const auto [at, is_new] = broadcasts_.try_emplace(parts);
  if (is_new) at->second = add({.broadcast = parts, .depth = depth});
  return at->second;
}

Sizes Symbols::broadcast(std::span<const Size> a, std::span<const Size> b) {
  if (a.size() < b.size()) std::swap(a, b);
  Sizes result(a.begin(), a.end());
  for (std::size_t i = 1; i <= b.size(); ++i) {
    result[a.size() - i] = broadcast(a[a.size() - i], b[b.size() - i]);
  }
  return result;
}

}  // namespace atb::graph::onnx
