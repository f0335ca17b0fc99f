#include "compiler/index.h"

#include <algorithm>

namespace atb::compiler {
namespace {

std::int64_t plus(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) + static_cast<std::uint64_t>(b));
}

std::int64_t times(std::int64_t a, std::int64_t b) {
  return static_cast<std::int64_t>(static_cast<std::uint64_t>(a) * static_cast<std::uint64_t>(b));
}

bool is_zero(const Index::Term& term) { return term.factor == 0; }

}  // namespace

Index Index::of(Var var) {
  Index index;
  index.terms_.push_back({var, 1});
  return index;
}

std::int64_t Index::factor(Var var) const {
  const auto found = std::ranges::find(terms_, var, &Term::var);
  return found == terms_.end() ? 0 : found->factor;
}

Index Index::with(Var var, const Index& value) const {
  return uses(var) ? *this + (value - of(var)) * factor(var) : *this;
}

Index operator+(const Index& a, const Index& b) {
  Index sum = a;
  sum.constant_ = plus(a.constant_, b.constant_);
  for (const Index::Term& term : b.terms_) {
    const auto at = std::ranges::lower_bound(sum.terms_, term.var, {}, &Index::Term::var);
    if (at != sum.terms_.end() && at->var == term.var) {
      at->factor = plus(at->factor, term.factor);
    } else {
      sum.terms_.insert(at, term);
    }
  }
  std::erase_if(sum.terms_, is_zero);
  return sum;
}

Index operator*(const Index& a, std::int64_t factor) {
  Index product = a;
  product.constant_ = times(a.constant_, factor);
  for (Index::Term& term : product.terms_) term.factor = times(term.factor, factor);
  std::erase_if(product.terms_, is_zero);
  return product;
}

void drop_greater(std::vector<Index>& bounds) {
  std::vector<Index> kept;
  for (Index& bound : bounds) {
    const auto alike = std::ranges::find_if(
        kept, [&](const Index& other) { return std::ranges::equal(other.terms(), bound.terms()); });
    if (alike == kept.end()) {
      kept.push_back(std::move(bound));
    } else if (bound.constant() < alike->constant()) {
      *alike = std::move(bound);
    }
  }
  bounds = std::move(kept);
}

}  // namespace atb::compiler
