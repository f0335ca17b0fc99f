#include "kernels/reduce.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cc"
#include <hwy/foreach_target.h>

#include "kernels/fold-inl.h"
#include "kernels/lines-inl.h"
#include "kernels/math-inl.h"
#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

// These cost less than `maximum` and `minimum` because they leave the choice between −0 and +0 to
// the order of the fold, which is the same everywhere.
struct Greatest {
  static constexpr float kIdentity = -math::kInfinity;
  static HWY_INLINE Floats merge(Floats a, Floats b) {
    return hn::IfThenElse(hn::Or(hn::Gt(b, a), hn::IsNaN(b)), b, a);
  }
  static HWY_INLINE auto holds_against(Floats a, Floats b) { return hn::Ge(a, b); }
};

struct Least {
  static constexpr float kIdentity = math::kInfinity;
  static HWY_INLINE Floats merge(Floats a, Floats b) {
    return hn::IfThenElse(hn::Or(hn::Lt(b, a), hn::IsNaN(b)), b, a);
  }
  static HWY_INLINE auto holds_against(Floats a, Floats b) { return hn::Le(a, b); }
};

struct Product {
  static constexpr float kIdentity = 1;
  static HWY_INLINE Floats merge(Floats a, Floats b) { return hn::Mul(a, b); }
};

template <class Op>
void reduce(const Lines& lines, const float* x, float* y, float divisor) {
  const auto row = [&](std::int64_t r, const float* from)
                       HWY_ATTR { y[r] = reduce_row<Op>(from, lines.length) / divisor; };
  const auto strip = [&](std::int64_t first, const Lines& columns, const float* from,
                         float*) HWY_ATTR {
    HWY_ALIGN float results[kStrip];
    reduce_columns<Op>(from, columns.x_stride, columns.length, columns.count, results);
    for_each_vector(columns.count,
                    [&, to = y + first, by = divisor](std::int64_t c, auto lanes) HWY_ATTR {
                      const Floats result = hn::Load(kF, results + c);
                      lanes.store(by == 1 ? result : hn::Div(result, splat(by)), to + c);
                    });
  };
  visit_lines(lines, x, row, strip);
}

/// The first position that holds a NaN or `value`. The row has one.
std::int64_t find(const float* x, std::int64_t length, float value) {
  const auto first_match = [value](Floats v) HWY_ATTR {
    return hn::FindFirstTrue(kF, hn::Or(hn::Eq(v, splat(value)), hn::IsNaN(v)));
  };
  std::int64_t i = 0;
  for (; i + kLanes < length; i += kLanes) {
    if (const auto lane = first_match(hn::LoadU(kF, x + i)); lane >= 0) return i + lane;
  }
  return i +
         first_match(i + kLanes == length ? hn::LoadU(kF, x + i) : load_partial(x + i, length - i));
}

template <class Op>
void arg_strip(const Lines lines, const float* x, std::int64_t* positions, float* extremes) {
  const std::int64_t width = lines.count;
  HWY_ALIGN float best[kStrip];
  HWY_ALIGN float at[kStrip];
  for_each_vector(width, [&](std::int64_t c, auto lanes) HWY_ATTR {
    hn::Store(lanes.load(x + c), kF, best + c);
    hn::Store(hn::Zero(kF), kF, at + c);
  });
  for (std::int64_t i = 1; i < lines.length; ++i) {
    const Floats position = hn::Set(kF, static_cast<float>(i));
    for_each_vector(width, [&](std::int64_t c, auto lanes) HWY_ATTR {
      const Floats v = lanes.load(x + i * lines.x_stride + c);
      const Floats so_far = hn::Load(kF, best + c);
      const auto keep = hn::Or(Op::holds_against(so_far, v), hn::IsNaN(so_far));
      hn::Store(hn::IfThenElse(keep, so_far, v), kF, best + c);
      hn::Store(hn::IfThenElse(keep, hn::Load(kF, at + c), position), kF, at + c);
    });
  }
  for (std::int64_t c = 0; c < width; ++c) positions[c] = static_cast<std::int64_t>(at[c]);
  if (extremes != nullptr) std::copy_n(best, width, extremes);
}

template <class Op>
void arg(const Lines& lines, const float* x, std::int64_t* positions, float* extremes) {
  const auto row = [&](std::int64_t r, const float* from) HWY_ATTR {
    const float value = reduce_row<Op>(from, lines.length);
    positions[r] = find(from, lines.length, value);
    if (extremes != nullptr) extremes[r] = value;
  };
  const auto strip = [&](std::int64_t first, const Lines& columns, const float* from, float*)
                         HWY_ATTR {
                           arg_strip<Op>(columns, from, positions + first,
                                         extremes != nullptr ? extremes + first : nullptr);
                         };
  visit_lines(lines, x, row, strip);
}

constexpr ReduceKernels kReduceKernels{reduce<Sum>,   reduce<Product>, reduce<Greatest>,
                                       reduce<Least>, arg<Greatest>,   arg<Least>};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::ReduceKernels& atb::kernels::reduce_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kReduceKernels);
}
#endif
