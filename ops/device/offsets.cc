#include "ops/device/offsets.h"

#include <bit>

#include "core/fail.h"

namespace atb::ops::device {

void Offsets::pass(DeviceStep& step, const std::string& name, const Value& offsets,
                   std::int64_t count, std::int64_t rows) {
  step.read(name, offsets)
      .integer(name + "_count", count)
      .integer(name + "_rows", rows)
      .integer(name + "_each", rows / count)
      .integer(name + "_halvings", std::bit_width(static_cast<std::uint64_t>(count - 1)))
      .check(name + "_rise", core::cat("an element of offsets ", core::quote(offsets.name)));
}

void Offsets::check(const Scalar& group, std::int64_t workers) const {
  if (!k_.has(name_)) return;
  const Array offsets = k_[name_];
  const Scalar count = size("_count");
  const Scalar rows = size("_rows");
  for (const Scalar& worker : k_.workers(0, workers)) {
    for (const Scalar& i : k_.loop(worker, select(group == 0, count + 1, 0), workers)) {
      const Scalar before = select(i == 0, 0, offsets(maximum(i - 1, 0)));
      k_.within(name_ + "_rise", offsets(i), select(i == count, rows, before),
                select(i == 0, 0, rows));
    }
  }
}

Scalar Offsets::begin(const Scalar& sequence) const {
  return k_.let(
      k_.has(name_) ? clamped(k_[name_](sequence), 0, size("_rows")) : sequence * size("_each"),
      "begin");
}

Span Offsets::span(const Scalar& sequence) const {
  const Scalar first = begin(sequence);
  if (!k_.has(name_)) return {first, size("_each")};
  // Cut to fit, a bad span could make a length or a mask look wrong, and be reported as that.
  const Scalar end = k_[name_](sequence + 1);
  const Scalar valid = (first == k_[name_](sequence)) & (first <= end) & (end <= size("_rows"));
  return {first, k_.let(select(valid, end - first, 0), "length")};
}

Scalar Offsets::last_where(const std::function<Scalar(const Scalar&, const Scalar&)>& holds) const {
  const Array low = k_.local("low", DataType::kI64, {});
  const Array high = k_.local("high", DataType::kI64, {});
  low() = 0;
  high() = size("_count");
  if (const auto halvings = k_.loop(0, size("_halvings"))) {
    const Scalar middle = k_.let((low() + high()) / 2, "middle");
    const Scalar later = k_.let(holds(middle, begin(middle)), "later");
    low() = select(later, middle, low());
    high() = select(later, high(), middle);
  }
  return k_.let(low(), "sequence");
}

}  // namespace atb::ops::device
