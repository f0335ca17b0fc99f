#include "kernels/quantize.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <type_traits>

#include "core/fail.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/quantize.cc"
#include <hwy/foreach_target.h>

#include "kernels/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

// D is a tag for floats, of any length.
template <class D>
using Ints = hn::Vec<hn::RebindToSigned<D>>;

template <class D, class T>
HWY_INLINE Ints<D> load_ints(D /*d*/, const T* from) {
  const auto narrow = hn::LoadU(hn::Rebind<T, D>(), from);
  if constexpr (std::is_same_v<T, std::int32_t>) {
    return narrow;
  } else {
    return hn::PromoteTo(hn::RebindToSigned<D>(), narrow);
  }
}

template <class T>
struct Quantize {
  using From = float;
  using To = T;
  using Integer = T;

  template <class D>
  static HWY_INLINE void apply(D d, const float* x, T* y, hn::Vec<D> scale, Ints<D> zero_point) {
    const hn::RebindToSigned<D> ints;
    const hn::Rebind<T, D> narrow;
    auto quotient = hn::Div(hn::LoadU(d, x), scale);
    quotient = hn::IfThenElseZero(hn::Eq(quotient, quotient), quotient);
    // A quotient too large for the rounder still leaves bits on its own side of the bounds.
    const auto rounded = hn::BitCast(ints, hn::Add(quotient, hn::Set(d, math::kRounder)));
    const auto origin =
        hn::Sub(hn::Set(ints, std::bit_cast<std::int32_t>(math::kRounder)), zero_point);
    const auto low = hn::Add(origin, hn::Set(ints, std::numeric_limits<T>::min()));
    const auto high = hn::Add(origin, hn::Set(ints, std::numeric_limits<T>::max()));
    hn::StoreU(hn::DemoteTo(narrow, hn::Sub(hn::Clamp(rounded, low, high), origin)), narrow, y);
  }
};

template <class T>
struct Dequantize {
  using From = T;
  using To = float;
  using Integer = T;

  template <class D>
  static HWY_INLINE hn::Vec<D> difference(D d, Ints<D> a, Ints<D> b) {
    if constexpr (std::is_same_v<T, std::int32_t>) {
      // It may need 33 bits. Each half's difference is exact in f32, so only their sum rounds.
      const auto mask = hn::Set(hn::RebindToSigned<D>(), 0xFFFF);
      const auto high = hn::ConvertTo(d, hn::Sub(hn::ShiftRight<16>(a), hn::ShiftRight<16>(b)));
      const auto low = hn::ConvertTo(d, hn::Sub(hn::And(a, mask), hn::And(b, mask)));
      return hn::MulAdd(high, hn::Set(d, 0x1p16F), low);
    } else {
      return hn::ConvertTo(d, hn::Sub(a, b));
    }
  }

  template <class D>
  static HWY_INLINE void apply(D d, const T* x, float* y, hn::Vec<D> scale, Ints<D> zero_point) {
    hn::StoreU(hn::Mul(difference(d, load_ints(d, x), zero_point), scale), d, y);
  }
};

/// Maps the elements from `i` up to `end`, which all have the first scale if kShared, and otherwise
/// one each. What does not fill a vector goes to shorter ones, since a block may be a few elements.
template <class Op, bool kShared, std::size_t kWidth = kLanes>
HWY_INLINE void map_run(const typename Op::From* x, typename Op::To* y, const float* scales,
                        const typename Op::Integer* zero_points, std::int64_t i, std::int64_t end) {
  const hn::CappedTag<float, kWidth> d;
  const hn::RebindToSigned<decltype(d)> ints;
  constexpr std::int64_t kStep = kWidth;
  auto scale = hn::Set(d, *scales);
  auto zero_point = hn::Set(ints, kShared && zero_points != nullptr ? *zero_points : 0);
  for (; i + kStep <= end; i += kStep) {
    if constexpr (!kShared) {
      scale = hn::LoadU(d, scales + i);
      if (zero_points != nullptr) zero_point = load_ints(d, zero_points + i);
    }
    Op::apply(d, x + i, y + i, scale, zero_point);
  }
  if constexpr (kWidth > 1) {
    if (i < end) map_run<Op, kShared, (kWidth > 4 ? 4 : 1)>(x, y, scales, zero_points, i, end);
  }
}

template <class Op>
void map_tile(const ScaledTile& tile) {
  const auto* x = static_cast<const typename Op::From*>(tile.x);
  auto* y = static_cast<typename Op::To*>(tile.y);
  // Copies, since a store of bytes might change the tile for all that the compiler knows.
  const ScaleGrid grid = tile.grid;
  const std::int64_t cols = tile.cols;
  const std::int64_t first_scale = tile.col / grid.cols;
  const std::int64_t first_end = grid.cols - tile.col % grid.cols;
  for (std::int64_t row = tile.row; row < tile.row + tile.rows; ++row, x += cols, y += cols) {
    const std::int64_t at =
        (grid.rows == 1 ? row : row / grid.rows) * grid.row_stride + first_scale;
    const float* scales = tile.scales + at;
    const auto* zero_points = static_cast<const typename Op::Integer*>(tile.zero_points);
    if (zero_points != nullptr) zero_points += at;
    if (grid.cols == 1) {
      map_run<Op, false>(x, y, scales, zero_points, 0, cols);
      continue;
    }
    for (std::int64_t i = 0, end = first_end; i < cols; i = end, end += grid.cols) {
      map_run<Op, true>(x, y, scales++, zero_points, i, std::min(end, cols));
      if (zero_points != nullptr) ++zero_points;
    }
  }
}

template <template <class> class Op>
ScaledKernel choose_narrow(DataType type) {
  if (type == DataType::kU8) return map_tile<Op<std::uint8_t>>;
  if (type == DataType::kI8) return map_tile<Op<std::int8_t>>;
  if (type == DataType::kU16) return map_tile<Op<std::uint16_t>>;
  if (type == DataType::kI16) return map_tile<Op<std::int16_t>>;
  core::fail(ErrorCode::kInternal, type, " is not a quantised type");
}

ScaledKernel choose_dequantize(DataType from) {
  if (from == DataType::kI32) return map_tile<Dequantize<std::int32_t>>;
  return choose_narrow<Dequantize>(from);
}

constexpr auto kChooseQuantize = &choose_narrow<Quantize>;
constexpr auto kChooseDequantize = &choose_dequantize;

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
atb::kernels::ScaledKernel atb::kernels::quantize_kernel(core::Isa isa, DataType to) {
  return ATB_FOR_ISA(isa, kChooseQuantize)(to);
}

atb::kernels::ScaledKernel atb::kernels::dequantize_kernel(core::Isa isa, DataType from) {
  return ATB_FOR_ISA(isa, kChooseDequantize)(from);
}
#endif
