#include <algorithm>
#include <optional>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

using enum PadMode;

/// Which of `size` elements stands at `at`, which may lie on either side of them.
std::optional<std::int64_t> source_of(PadMode mode, std::int64_t at, std::int64_t size) {
  while (at < 0 || at >= size) {
    if (mode == kConstant) return std::nullopt;
    if (mode == kEdge || size == 1) return std::clamp<std::int64_t>(at, 0, size - 1);
    if (mode == kWrap) at += at < 0 ? size : -size;
    if (mode == kReflect) at = at < 0 ? -at : 2 * (size - 1) - at;
  }
  return at;
}

Outputs pad(const PadParam& param, const Inputs& in) {
  const Tensor& x = in[0];
  const Integers pads = in[1].defined() ? to_integers(in[1]) : param.pads;
  const Integers axes = in[3].defined() ? to_integers(in[3]) : param.axes;
  Integers before(x.rank());
  Integers after(x.rank());
  Dims shape = x.shape();
  for (std::size_t i = 0; i < pads.size() / 2; ++i) {
    const std::size_t axis = axes.empty() ? i : from_end(axes[i], x.rank());
    before[axis] = pads[i];
    after[axis] = pads[pads.size() / 2 + i];
    shape[axis] += before[axis] + after[axis];
  }
  const Tensor value = in[2].defined() ? view(in[2], {}, {}) : Tensor::zeros(x.dtype(), {});
  const Tensor y = Tensor::empty(x.dtype(), shape);
  for (std::int64_t i = 0; i < y.size(); ++i) {
    std::int64_t offset = 0;
    bool found = true;
    for (std::size_t axis = 0; axis < x.rank() && found; ++axis) {
      const std::int64_t cut = std::max<std::int64_t>(-before[axis], 0);
      const std::int64_t left = x.shape()[axis] - cut + std::min<std::int64_t>(after[axis], 0);
      const auto at =
          source_of(param.mode, i / y.strides()[axis] % shape[axis] - before[axis] - cut, left);
      found = at.has_value();
      offset += (cut + at.value_or(0)) * x.strides()[axis];
    }
    copy_elements(found ? view(x, {}, {}, offset) : value, view(y, {}, {}, i));
  }
  return {exactly(y)};
}

void fill(Table& t) {
  for (const DataType type : kAllTypes) {
    t.add(pad, {{1, 2, 0, 67}}, {t.bits(type, {3, 5})});
    t.add(pad, {{1, 2, 0, 67}}, {t.bits(type, {3, 5}), Tensor(), t.bits(type, {})});
  }
  for (const PadMode mode : {kConstant, kReflect, kEdge, kWrap}) {
    for (const Integers& pads : std::vector<Integers>{{},
                                                      {0, 0, 0, 0},
                                                      {1, 2, 2, 1},
                                                      {23, 0, 0, 31},
                                                      {-1, 3, 4, -2},
                                                      {2, -2, -2, -2},
                                                      {-3, 1, 0, 1}}) {
      t.add(pad, {pads, {}, mode}, {t.random({3, 5})});
    }
    t.add(pad, {{2, 1, 0, 3}, {-1, 1}, mode}, {t.random({2, 3, 4, 5})});
    t.add(pad, {{3, 3, 3, 3}, {}, mode}, {t.random({131, 140})});
    t.add(pad, {{1, 1, 1, 1}, {}, mode}, {broadcast_to(t.random({5}), {3, 5})});
    t.add(pad, {{}, {}, mode}, {t.random({})});
  }
  for (const DataType index : kIndices) {
    t.add(pad, {{1, 1}, {0}},
          {t.random({3, 5}), list({2, 3}, index), t.random({1}), list({-1}, index)});
  }
  t.add(pad, {{1, 0, 1, 0}}, {t.random({0, 3}), Tensor(), t.random({})});
  t.add(pad, {{-5, 4}}, {t.random({3}), Tensor(), t.random({})});

  const Tensor x = t.random({2, 3});
  t.refuse(PadParam{{1, 1}}, {x}, {"pads", "2", "4"});
  t.refuse(PadParam{{1, 1}, {2}}, {x}, {"axis", "2"});
  t.refuse(PadParam{{1, 1, 1, 1}, {1, -1}}, {x}, {"twice"});
  t.refuse(PadParam{{-2, -1}, {0}}, {x}, {"-2", "-1", "[2, 3]"});
  t.refuse(PadParam{{-2, 1}, {0}, kEdge}, {x}, {"no element", "constant"});
  t.refuse(PadParam{{INT64_MAX, INT64_MAX}, {0}}, {x}, {std::to_string(INT64_MAX)});
  t.refuse(PadParam{{INT64_MIN, INT64_MAX}, {0}}, {x}, {std::to_string(INT64_MIN)});
  t.refuse(PadParam{{1LL << 40, 1LL << 40, 0, 0}}, {x}, {"2^47"});
  t.refuse(PadParam{}, {x, Tensor(), t.random({2})}, {"value", "[2]"});
  t.refuse(PadParam{}, {x, Tensor(), t.random(kF16, {})}, {"value", "f16", "f32"});
}

const Family kFamily("pad", fill);

}  // namespace
}  // namespace atb::test
