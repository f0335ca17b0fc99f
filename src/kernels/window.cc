// A vector holds neighbouring outputs, across the ends of rows too, so small planes fill it as well
// as large ones. What a tap reads for them is worked out once, and then serves many planes.
#include "kernels/window.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "core/shapes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/window.cc"
#include <hwy/foreach_target.h>

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {
namespace {

using core::ceil_div;
using core::kPanelWidth;

/// A kStride is the stride of the last axis if vector loads can serve it, or else this.
constexpr std::int64_t kAnyStride = 0;

using Position = std::array<std::int64_t, 3>;

/// The lanes whose outputs lie in one row.
struct Run {
  Position start;  ///< In the plane, of the first lane's first tap.
  std::int64_t lane;
  std::int64_t count;
};

/// Up to kLanes neighbouring outputs.
class Outputs {
 public:
  Outputs(const Window& window, std::int64_t first, std::int64_t count) {
    const auto& [z, y, x] = window.axes;
    const std::int64_t row = first / x.outputs;
    Position at{row / y.outputs, row % y.outputs, first % x.outputs};
    for (std::int64_t lane = 0; lane < count; at[2] = 0) {
      const std::int64_t length = std::min(count - lane, x.outputs - at[2]);
      runs_[count_++] = {
          {at[0] * z.stride - z.before, at[1] * y.stride - y.before, at[2] * x.stride - x.before},
          lane,
          length};
      lane += length;
      if (++at[1] == y.outputs) at = {at[0] + 1, 0, 0};
    }
  }

  std::span<const Run> runs() const { return {runs_.data(), count_}; }

 private:
  std::array<Run, kLanes> runs_;
  std::size_t count_ = 0;
};

/// Of the `count` places start, start + step, ...: the first that is in [0, size), and the first
/// after that which is not. They are equal if none is.
HWY_INLINE std::pair<std::int64_t, std::int64_t> inside(std::int64_t start, std::int64_t step,
                                                        std::int64_t count, std::int64_t size) {
  const std::int64_t first = start >= 0 ? 0 : ceil_div(-start, step);
  const std::int64_t end = start + (count - 1) * step < size ? count : ceil_div(size - start, step);
  return {first, std::max(first, end)};
}

/// What one tap reads for a vector of outputs.
template <std::int64_t kStride>
class Tap {
 public:
  /// `shift` is from a window's first tap to this one.
  HWY_INLINE Tap(const Window& window, const Outputs& outputs, const Position& shift)
      : stride_(kStride == kAnyStride ? window.axes[2].stride : kStride) {
    const auto& [z, y, x] = window.axes;
    for (const Run& run : outputs.runs()) {
      const Position at{run.start[0] + shift[0], run.start[1] + shift[1], run.start[2] + shift[2]};
      if (at[0] < 0 || at[0] >= z.size || at[1] < 0 || at[1] >= y.size) continue;
      const auto [first, end] = inside(at[2], stride(), run.count, x.size);
      if (first == end) continue;
      const std::uint64_t lanes = ((std::uint64_t{1} << (end - first)) - 1) << (run.lane + first);
      const std::int64_t base = (at[0] * y.size + at[1]) * x.size + at[2] - run.lane * stride();
      // With rows as long as the outputs', one load serves several.
      if (count_ > 0 && pieces_[count_ - 1].base == base) {
        pieces_[count_ - 1].lanes |= lanes;
        continue;
      }
      low_ = count_ == 0 ? base : std::min(low_, base);
      high_ = count_ == 0 ? base : std::max(high_, base);
      pieces_[count_++] = {base, lanes};
    }
  }

  /// Calls use(plane, vector) for the planes from `first` up to `end`.
  template <class Use>
  HWY_INLINE void read(const WindowBlock& block, std::int64_t plane_size, std::int64_t first,
                       std::int64_t end, float padding, const Use& use) const {
    const float* const x = block.x;
    const Floats outside = hn::Set(kF, padding);
    const auto by_lanes = [&](std::int64_t plane)
                              HWY_ATTR { use(plane, read_lanes(x + plane * plane_size, padding)); };
    if (kStride != kAnyStride && count_ > 0) {
      // Whole vectors would reach past the ends of x in its outermost planes.
      const std::int64_t room = block.planes * plane_size - high_ - kStride * kLanes;
      for (; first < end && first * plane_size + low_ < 0; ++first) by_lanes(first);
      for (; first < end && (end - 1) * plane_size > room; --end) by_lanes(end - 1);
    }
    if (count_ == 0) {
      for (; first < end; ++first) use(first, outside);
    } else if (kStride == kAnyStride) {
      for (; first < end; ++first) by_lanes(first);
    } else if (count_ == 1) {
      const auto mask = mask_of(pieces_[0]);
      for (std::int64_t at = first * plane_size + low_; first < end; ++first, at += plane_size) {
        use(first, hn::IfThenElse(mask, load(x + at), outside));
      }
    } else {
      for (; first < end; ++first) {
        Floats all = outside;
        for (const Piece& piece : pieces()) {
          all = hn::IfThenElse(mask_of(piece), load(x + (first * plane_size + piece.base)), all);
        }
        use(first, all);
      }
    }
  }

 private:
  /// Lane i, if bit i of `lanes` is set, reads element base + i·stride of a plane.
  struct Piece {
    std::int64_t base;
    std::uint64_t lanes;
  };

  std::int64_t stride() const { return kStride == kAnyStride ? stride_ : kStride; }
  std::span<const Piece> pieces() const { return {pieces_.data(), count_}; }

  static HWY_INLINE auto mask_of(const Piece& piece) {
    return hn::LoadMaskBits(kF, reinterpret_cast<const std::uint8_t*>(&piece.lanes));
  }

  static HWY_INLINE Floats load(const float* from) {
#if HWY_TARGET != HWY_SCALAR
    if (kStride == 2) return hn::ConcatEven(kF, hn::LoadU(kF, from + kLanes), hn::LoadU(kF, from));
#endif
    return hn::LoadU(kF, from);
  }

  HWY_NOINLINE Floats read_lanes(const float* plane, float padding) const {
    HWY_ALIGN float all[kLanes];
    hn::Store(hn::Set(kF, padding), kF, all);
    for (const auto [base, lanes] : pieces()) {
      for (std::uint64_t rest = lanes; rest != 0; rest &= rest - 1) {
        const int lane = std::countr_zero(rest);
        all[lane] = plane[base + lane * stride()];
      }
    }
    return hn::Load(kF, all);
  }

  std::int64_t stride_;
  std::array<Piece, kLanes> pieces_;
  std::size_t count_ = 0;
  /// The least and the greatest base.
  std::int64_t low_ = 0;
  std::int64_t high_ = 0;
};

/// Calls f(tap, shift) for each tap in turn.
template <class F>
HWY_INLINE void for_each_tap(const Window& window, const F& f) {
  const auto [z, y, x] = window.axes;
  std::int64_t tap = 0;
  for (std::int64_t i = 0; i < z.taps; ++i) {
    for (std::int64_t j = 0; j < y.taps; ++j) {
      for (std::int64_t k = 0; k < x.taps; ++k) {
        f(tap++, Position{i * z.dilation, j * y.dilation, k * x.dilation});
      }
    }
  }
}

struct Gather {
  template <std::int64_t kStride>
  static void run(const Window& window, const WindowBlock& block) {
    const std::int64_t taps = window.taps();
    const std::int64_t plane_size = window.plane_size();
    const std::int64_t end_row = block.row + block.rows;
    const std::pair low(block.row / taps, block.row % taps);
    const std::pair high(end_row / taps, end_row % taps);
    for (std::int64_t col = 0; col < kPanelWidth; col += kLanes) {
      const Outputs outputs(window, block.col + col, std::min(kLanes, block.cols - col));
      for_each_tap(window, [&](std::int64_t tap, const Position& shift) HWY_ATTR {
        const std::int64_t first = low.first + (tap < low.second ? 1 : 0);
        const std::int64_t end = high.first + (tap < high.second ? 1 : 0);
        if (first == end) return;
        const auto store =
            [to = block.to + col, taps, row = tap - block.row](std::int64_t plane, Floats values)
                HWY_ATTR { hn::StoreU(values, kF, to + (plane * taps + row) * kPanelWidth); };
        Tap<kStride>(window, outputs, shift).read(block, plane_size, first, end, 0, store);
      });
    }
  }
};

/// How many taps of each output lie in the plane, or else in it or its padding.
Floats count_taps(const Window& window, const Outputs& outputs, bool padded) {
  const auto along = [&](std::size_t i, std::int64_t start) {
    const WindowAxis& axis = window.axes[i];
    const auto [first, end] = padded ? inside(start + axis.before, axis.dilation, axis.taps,
                                              axis.before + axis.size + axis.after)
                                     : inside(start, axis.dilation, axis.taps, axis.size);
    return end - first;
  };
  HWY_ALIGN float counts[kLanes];
  hn::Store(hn::Set(kF, 1), kF, counts);
  for (const Run& run : outputs.runs()) {
    const std::int64_t rows = along(0, run.start[0]) * along(1, run.start[1]);
    for (std::int64_t i = 0; i < run.count; ++i) {
      counts[run.lane + i] =
          static_cast<float>(rows * along(2, run.start[2] + i * window.axes[2].stride));
    }
  }
  return hn::Load(kF, counts);
}

enum class Op : std::uint8_t { kMax, kMean, kPaddedMean, kWeighted };

template <Op kOp>
struct Fold {
  static constexpr float kIdentity = kOp == Op::kMax ? -std::numeric_limits<float>::infinity() : 0;

  template <std::int64_t kStride>
  static void run(const Window& window, const WindowBlock& block) {
    const std::int64_t taps = window.taps();
    const std::int64_t plane_size = window.plane_size();
    const std::int64_t to_stride = window.outputs();
    Floats results[kMaxFoldedPlanes];
    for (std::int64_t col = 0; col < block.cols; col += kLanes) {
      const std::int64_t count = std::min(kLanes, block.cols - col);
      const Outputs outputs(window, block.col + col, count);
      for (std::int64_t r = 0; r < block.rows; ++r) results[r] = hn::Set(kF, kIdentity);
      for_each_tap(window, [&](std::int64_t tap, const Position& shift) HWY_ATTR {
        const auto join = [&results, row = block.row, weights = block.weights, taps, tap](
                              std::int64_t plane, Floats v) HWY_ATTR {
          Floats& so_far = results[plane - row];
          if (kOp == Op::kMax) {
            so_far = hn::IfThenElse(hn::Or(hn::Gt(v, so_far), hn::IsNaN(v)), v, so_far);
          } else if (kOp == Op::kWeighted) {
            so_far = hn::MulAdd(v, hn::Set(kF, weights[plane * taps + tap]), so_far);
          } else {
            so_far = hn::Add(so_far, v);
          }
        };
        Tap<kStride>(window, outputs, shift)
            .read(block, plane_size, block.row, block.row + block.rows, kIdentity, join);
      });
      if (kOp == Op::kMean || kOp == Op::kPaddedMean) {
        const Floats counts = count_taps(window, outputs, kOp == Op::kPaddedMean);
        for (std::int64_t r = 0; r < block.rows; ++r) results[r] = hn::Div(results[r], counts);
      }
      for (std::int64_t r = 0; r < block.rows; ++r) {
        float* const to = block.to + r * to_stride + col;
        if (count == kLanes) {
          hn::StoreU(results[r], kF, to);
        } else {
          store_partial(results[r], to, count);
        }
      }
    }
  }
};

template <class Kernel>
void by_stride(const Window& window, const WindowBlock& block) {
  const std::int64_t stride = window.axes[2].stride;
  if (stride == 1) return Kernel::template run<1>(window, block);
  if (stride == 2) return Kernel::template run<2>(window, block);
  Kernel::template run<kAnyStride>(window, block);
}

constexpr WindowKernels kWindowKernels{by_stride<Gather>, by_stride<Fold<Op::kMax>>,
                                       by_stride<Fold<Op::kMean>>, by_stride<Fold<Op::kPaddedMean>>,
                                       by_stride<Fold<Op::kWeighted>>};

}  // namespace
}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
const atb::kernels::WindowKernels& atb::kernels::window_kernels(core::Isa isa) {
  return ATB_FOR_ISA(isa, kWindowKernels);
}
#endif
