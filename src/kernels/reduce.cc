#include "kernels/reduce.h"

#include <algorithm>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/reduce.cc"
#include <hwy/foreach_target.h>

#include "kernels/fold-inl.h"
#include "kernels/math-inl.h"
#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

struct Greatest {
  static constexpr float kIdentity = -math::kInfinity;
  static HWY_INLINE Floats merge(Floats a, Floats b) { return maximum(a, b); }
};

struct Least {
  static constexpr float kIdentity = math::kInfinity;
  static HWY_INLINE Floats merge(Floats a, Floats b) { return minimum(a, b); }
};

template <class Op>
void reduce(const Lines& lines, const float* x, float* y, float divisor) {
  if (!lines.columns) {
    for (std::int64_t r = 0; r < lines.count; ++r) {
      y[r] = reduce_row<Op>(x + r * lines.x_stride, lines.length) / divisor;
    }
    return;
  }
  for (std::int64_t first = 0; first < lines.count; first += kStrip) {
    const std::int64_t width = std::min(kStrip, lines.count - first);
    HWY_ALIGN float results[kStrip];
    reduce_columns<Op>(x + first, lines.x_stride, lines.length, width, results);
    for_each_vector(width, [&](std::int64_t c, auto lanes) HWY_ATTR {
      lanes.store(hn::Div(hn::Load(kF, results + c), splat(divisor)), y + first + c);
    });
  }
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

void arg_max_strip(const Lines lines, const float* x, std::int64_t width, std::int64_t* positions,
                   float* greatest) {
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
      const auto keep = hn::Or(hn::Le(v, so_far), hn::IsNaN(so_far));
      hn::Store(hn::IfThenElse(keep, so_far, v), kF, best + c);
      hn::Store(hn::IfThenElse(keep, hn::Load(kF, at + c), position), kF, at + c);
    });
  }
  for (std::int64_t c = 0; c < width; ++c) positions[c] = static_cast<std::int64_t>(at[c]);
  if (greatest != nullptr) std::copy_n(best, width, greatest);
}

void arg_max(const Lines& lines, const float* x, std::int64_t* positions, float* greatest) {
  if (lines.columns) {
    for (std::int64_t c = 0; c < lines.count; c += kStrip) {
      arg_max_strip(lines, x + c, std::min(kStrip, lines.count - c), positions + c,
                    greatest != nullptr ? greatest + c : nullptr);
    }
    return;
  }
  for (std::int64_t r = 0; r < lines.count; ++r) {
    const float* row = x + r * lines.x_stride;
    const float value = reduce_row<Greatest>(row, lines.length);
    positions[r] = find(row, lines.length, value);
    if (greatest != nullptr) greatest[r] = value;
  }
}

constexpr ReduceKernels kReduceKernels{reduce<Sum>, reduce<Greatest>, reduce<Least>, arg_max};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::ReduceKernels& atb::kernels::reduce_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kReduceKernels);
}
#endif
