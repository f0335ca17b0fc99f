// The one body of the GEMM kernels that use dot products: each step multiplies four bytes of a row
// of A, in every lane, by four bytes of each row of a panel. What differs between instruction sets
// is a struct `Dot`, a few lines around one instruction:
//
//   kLanes, kSums   Lanes of 32 bits in a vector, and how many Sums fit in registers.
//   kForm           The RowForm that it multiplies.
//   kSigned         It needs signed weights, so their offset is taken out as they are loaded.
//   kHoldsTotals    As many totals fit beside the Sums, so that no scale's end goes to memory.
//   Sum             What start(lanes) makes, add(sum, weights, a) adds to and total(sum) ends.
//   fma(a, b, c)    Of floats.
//   from_bf16(at)   Loads a bf16 into the high half of each lane.
//
// With RowForm::kHalfBytes a Sum has lanes of 16 bits, which hold one run or span. They may wrap on
// the way, since the total is known to fit.
//
// This header is read once per target, so it is guarded by Highway's toggle.
#if defined(ATB_KERNELS_GEMM_DOT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_GEMM_DOT_INL_H_
#undef ATB_KERNELS_GEMM_DOT_INL_H_
#else
#define ATB_KERNELS_GEMM_DOT_INL_H_
#endif

#include <array>

#include "core/shapes.h"
#include "kernels/convert.h"
#include "kernels/gemm.h"
#include "kernels/prefetch.h"
#include "kernels/row_cursor.h"
#include "kernels/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE::dot {

using core::kPanelWidth;
using core::kRunLength;
using core::WeightKind;

/// The parts of a Dot whose Sum is one vector of 32-bit lanes.
template <int kLaneCount, int kSumCount, RowForm kRowForm = RowForm::kBytes>
struct PlainSums {
  static constexpr int kLanes = kLaneCount;
  static constexpr int kSums = kSumCount;
  static constexpr RowForm kForm = kRowForm;
  static constexpr bool kSigned = false;
  static constexpr bool kHoldsTotals = false;
  using Lanes = Vector<std::uint32_t, kLanes>;
  using Reals = Vector<float, kLanes>;
  using Sum = Lanes;

  static HWY_INLINE Sum start(Lanes lanes) { return lanes; }
  static HWY_INLINE Lanes total(Sum sum) { return sum; }
};

/// What one step reads of a panel.
inline constexpr std::int64_t kStepBytes = 4 * kPanelWidth;

constexpr int steps_per_run(RowForm form) {
  return form == RowForm::kWords || form == RowForm::kBf16 ? 16 : 8;
}

/// Where a kernel's weights come from.
enum class Source : std::uint8_t { kBytes, kNibbles, kBf16, kUnpacked };

constexpr Source source_of(WeightKind kind) {
  return kind == WeightKind::kBf16         ? Source::kBf16
         : kind == WeightKind::kInt4Groups ? Source::kNibbles
                                           : Source::kBytes;
}

/// For kLanes rows of a panel of bf16: the element at `first` and the next, side by side.
template <int kLanes>
HWY_INLINE Vector<std::uint32_t, kLanes> load_pairs(const std::byte* first) {
  using Pairs = Vector<std::uint32_t, kLanes>;
  constexpr auto kInTurn = [](int i) { return i / 2 + i % 2 * kLanes; };
  if constexpr (kLanes == kPanelWidth) {
    const auto both = load<Vector<std::uint16_t, 2 * kLanes>>(first);
    return as<Pairs>(pick<kInTurn, 2 * kLanes>(both, both));
  } else {
    using Halves = Vector<std::uint16_t, kLanes>;
    return as<Pairs>(
        pick<kInTurn, 2 * kLanes>(load<Halves>(first), load<Halves>(first + 2 * kPanelWidth)));
  }
}

template <class Dot, Source kSource>
struct Weights {
  using Lanes = typename Dot::Lanes;
  static constexpr int kSteps = steps_per_run(Dot::kForm);
  static constexpr std::int64_t kRunBytes = kStepBytes * (kSource == Source::kNibbles ? 4
                                                          : kSource == Source::kBytes ? 8
                                                                                      : kSteps);
  /// From the first item of one vector's rows to that of the next.
  static constexpr std::int64_t kVectorBytes = (kSource == Source::kBf16 ? 2 : 4) * Dot::kLanes;

  /// The operand of `step`, for the rows of the panel whose first item is at `run`.
  static HWY_INLINE Lanes at(const std::byte* run, int step) {
    using Halves = Vector<std::uint16_t, 2 * Dot::kLanes>;
    using Bytes = Vector<std::uint8_t, 4 * Dot::kLanes>;
    if constexpr (kSource == Source::kUnpacked) {
      return load<Lanes>(run + step * kStepBytes);
    } else if constexpr (kSource == Source::kBf16) {
      return load_pairs<Dot::kLanes>(run + step * kStepBytes);
    } else if constexpr (kSource == Source::kNibbles) {
      const auto both = load<Lanes>(run + step / 2 * kStepBytes);
      const Lanes nibbles = (step % 2 == 0 ? both : both >> 4U) & 0x0F0F0F0FU;
      return Dot::kSigned ? as<Lanes>(as<Bytes>(nibbles) - 8) : nibbles;
    } else if constexpr (Dot::kForm == RowForm::kWords) {
      const auto both = load<Halves>(run + step % 8 * kStepBytes);
      return as<Lanes>(step < 8 ? both & 0xFF : both >> 8);
    } else {
      const auto bytes = load<Lanes>(run + step * kStepBytes);
      return Dot::kSigned ? bytes ^ 0x80808080U : bytes;
    }
  }

  static void unpack(const std::byte* body, std::int64_t depth, std::byte* to) {
    for (std::int64_t k = 0; k < depth; k += kRunLength, body += kRunBytes) {
#pragma GCC unroll 16
      for (int step = 0; step < kSteps; ++step) {
#pragma GCC unroll 4
        for (int v = 0; v < kPanelWidth / Dot::kLanes; ++v, to += sizeof(Lanes)) {
          store(at(body + v * kVectorBytes, step), to);
        }
      }
    }
  }
};

/// Rounds a body of floats to bf16, with each two consecutive elements of a row side by side.
template <class Dot, DataType kType>
void unpack_bf16(const std::byte* body, std::int64_t depth, std::byte* to) {
  using B = Weights<Dot, Source::kBf16>;
  const std::int64_t whole = kType == DataType::kBf16 ? depth / kRunLength * kRunLength : 0;
  B::unpack(body, whole, to);
  const ConvertKernel convert = convert_kernel(kIsa, kType, DataType::kBf16);
  for (std::int64_t k = whole; k < depth; k += kRunLength) {
    std::byte run[B::kRunBytes] = {};
    convert({body + k * kPanelWidth * core::element_bytes(kType), 0}, {run, 0}, 1,
            std::min(kRunLength, depth - k) * kPanelWidth);
    B::unpack(run, kRunLength, to + k / kRunLength * B::kRunBytes);
  }
}

/// kRows rows by kPanels panels. Sums are in registers, and are added to the totals wherever a
/// scale ends.
template <class Dot, WeightKind kKind, Source kSource, int kRows, int kPanels>
class Tile {
 public:
  /// Inlined, it would share registers with its caller's loop.
  static HWY_NOINLINE void compute(const GemmStrip& s, TilePanels at, Prefetcher& shared) {
    Lanes totals[kRows][kVectors];
    begin(s, at, totals);
    Cursors in{{s.a, s.a_row_bytes},
               {s.b + at.first * s.b_panel_bytes, at.spacing * s.b_panel_bytes},
               shared};
    std::int64_t runs = core::ceil_div(s.depth, kRunLength);
    if constexpr (kGrouped) {
      const std::byte* const scales = s.scales + at.first * s.scales_panel_bytes;
      const std::int64_t apart = at.spacing * s.scales_panel_bytes;
      for (std::int64_t run = 0; run < runs; ++run) {
        add_scaled<1>(in, totals, scales + (run >> s.group_shift) * 2 * kPanelWidth, apart);
      }
    } else if constexpr (kKind == WeightKind::kInt8) {
      for (; runs >= 2; runs -= 2) add_scaled<2>(in, totals);
      if (runs > 0) add_scaled<1>(in, totals);
    } else if constexpr (kBf16) {
      chain(in, s.depth, totals);
    } else {
      Sums sums;
      start(sums, in.a, s.resume);
      for (; runs > 0; --runs) multiply_run(sums, in);
      add(sums, totals);
    }
    shared = in.prefetcher;
    end(s, at, totals);
  }

 private:
  struct Cursors {
    RowCursor<std::byte> a;
    RowCursor<std::byte> b;
    Prefetcher prefetcher;
  };

  using B = Weights<Dot, kSource>;
  using Lanes = typename Dot::Lanes;
  using Reals = typename Dot::Reals;
  static constexpr int kPanelVectors = kPanelWidth / Dot::kLanes;
  static constexpr int kVectors = kPanels * kPanelVectors;
  using Sums = typename Dot::Sum[kRows][kVectors];
  using Totals = Lanes (*)[kVectors];

  static constexpr bool kGrouped = kKind >= WeightKind::kInt8Groups;
  static constexpr bool kExact = kKind == WeightKind::kBytes;
  static constexpr bool kBf16 = Dot::kForm == RowForm::kBf16;
  static constexpr std::int64_t kRecord = record_bytes(Dot::kForm);
  static constexpr std::int64_t kStart = kRecord - sizeof(RunTrailer);
  static constexpr std::int64_t kScale = kStart + offsetof(RunTrailer, scale);

  static HWY_INLINE Lanes repeat(const std::byte* at) { return Lanes{} + load<std::uint32_t>(at); }

  static HWY_INLINE Reals to_reals(Lanes x) {
    return __builtin_convertvector(as<Vector<std::int32_t, Dot::kLanes>>(x), Reals);
  }

  static HWY_INLINE void begin(const GemmStrip& s, TilePanels at, Totals totals) {
    if (!s.resume) {
#pragma GCC unroll 32
      for (int i = 0; i < kRows * kVectors; ++i) totals[i / kVectors][i % kVectors] = Lanes{};
      return;
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const std::int64_t col = at.col(v * Dot::kLanes);
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        totals[r][v] = load_bytes<Lanes>(s.c + r * s.c_row_bytes + 4 * col, 4 * (s.cols - col));
      }
    }
  }

  static HWY_INLINE void start(Sums& sums, const RowCursor<std::byte>& a, bool from_zero) {
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const Lanes first = from_zero || Dot::kSigned ? Lanes{} : repeat(a.at(r, kStart));
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) sums[r][v] = Dot::start(first);
    }
  }

  static HWY_INLINE void multiply_run(Sums& sums, Cursors& in) {
    in.prefetcher.next_lines();
#pragma GCC unroll 16
    for (int step = 0; step < B::kSteps; ++step) {
      if (kRows <= 3) fetch_ahead(in.b, step);
      multiply(sums, in.a, in.b, step);
    }
    in.a.advance(kRecord);
    in.b.advance(B::kRunBytes);
  }

  /// With few rows the weights come from DRAM, and decoding them leaves the core too little room to
  /// run ahead by itself. Further ahead, this would compete with the hardware's prefetcher.
  static HWY_INLINE void fetch_ahead(const RowCursor<std::byte>& b, int step) {
    constexpr std::int64_t kDistance = 384;
    constexpr int kStepsPerLine = B::kSteps * kLineBytes / B::kRunBytes;
    if (step % kStepsPerLine != 0) return;
#pragma GCC unroll 4
    for (int panel = 0; panel < kPanels; ++panel) {
      prefetch(reinterpret_cast<std::uintptr_t>(b.at(panel, 0)) + kDistance +
               step / kStepsPerLine * kLineBytes);
    }
  }

  /// The shorter side is held in registers while the longer one streams past.
  static HWY_INLINE void multiply(Sums& sums, RowCursor<std::byte>& a, RowCursor<std::byte>& b,
                                  int step) {
    constexpr bool kHoldRows = kRows < kVectors;
    constexpr int kHeld = kHoldRows ? kRows : kVectors;
    a.pin();
    b.pin();
    Lanes held[kHeld];
#pragma GCC unroll 16
    for (int i = 0; i < kHeld; ++i) held[i] = operand(kHoldRows, a, b, i, step);
#pragma GCC unroll 16
    for (int j = 0; j < kRows * kVectors / kHeld; ++j) {
      const Lanes passing = operand(!kHoldRows, a, b, j, step);
#pragma GCC unroll 16
      for (int i = 0; i < kHeld; ++i) {
        if constexpr (kHoldRows) {
          Dot::add(sums[i][j], passing, held[i]);
        } else {
          Dot::add(sums[j][i], held[i], passing);
        }
      }
    }
  }

  static HWY_INLINE Lanes operand(bool of_a, const RowCursor<std::byte>& a,
                                  const RowCursor<std::byte>& b, int i, int step) {
    return of_a ? repeat(a.at(i, 4 * step))
                : B::at(b.at(i / kPanelVectors, i % kPanelVectors * B::kVectorBytes), step);
  }

  static HWY_INLINE void add(const Sums& sums, Totals totals) {
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      totals[i / kVectors][i % kVectors] += Dot::total(sums[i / kVectors][i % kVectors]);
    }
  }

  /// Sums of floats go on from the totals, so that it does not matter where K is cut.
  static HWY_INLINE void chain(Cursors& in, std::int64_t depth, Totals totals) {
    std::byte padded[kPanels][B::kRunBytes];
    const std::int64_t whole = depth / kRunLength * B::kRunBytes;
    // A packed body of floats ends with its last element, not with a whole run.
    const bool pads = kSource == Source::kBf16 && depth % kRunLength != 0;
    for (int panel = 0; pads && panel < kPanels; ++panel) {
      std::fill(
          std::copy_n(in.b.at(panel, whole), depth % kRunLength * 2 * kPanelWidth, padded[panel]),
          std::end(padded[panel]), std::byte{0});
    }
    Sums sums;
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      sums[i / kVectors][i % kVectors] = Dot::start(totals[i / kVectors][i % kVectors]);
    }
    for (; depth > 0; depth -= kRunLength) {
      if (pads && depth < kRunLength) in.b = {padded[0], B::kRunBytes};
      multiply_run(sums, in);
    }
#pragma GCC unroll 32
    for (int i = 0; i < kRows * kVectors; ++i) {
      totals[i / kVectors][i % kVectors] = Dot::total(sums[i / kVectors][i % kVectors]);
    }
  }

  /// Adds the next kRuns runs, which share their scales. `scales` are those of grouped weights.
  template <int kRuns>
  static HWY_INLINE void add_scaled(Cursors& in, Totals totals, const std::byte* scales = nullptr,
                                    std::int64_t scales_apart = 0) {
    Sums sums;
    start(sums, in.a, false);
    multiply_run(sums, in);
    if (kRuns == 2) multiply_run(sums, in);
    // Or else the compiler would try to hold these in registers too.
    if (!Dot::kHoldsTotals) asm volatile("" : "+r"(totals));
    in.a.pin();
    Reals of_weights[kVectors] = {};
#pragma GCC unroll 16
    for (int v = 0; v < (kGrouped ? kVectors : 0); ++v) {
      of_weights[v] = as<Reals>(Dot::from_bf16(scales + v / kPanelVectors * scales_apart +
                                               v % kPanelVectors * 2 * Dot::kLanes));
    }
#pragma GCC unroll 8
    for (int r = 0; r < kRows; ++r) {
      const auto of_row = as<Reals>(repeat(in.a.at(r, kScale - kRuns * kRecord)));
#pragma GCC unroll 16
      for (int v = 0; v < kVectors; ++v) {
        const Reals scale = kGrouped ? of_row * of_weights[v] : of_row;
        totals[r][v] =
            as<Lanes>(Dot::fma(to_reals(Dot::total(sums[r][v])), scale, as<Reals>(totals[r][v])));
      }
    }
  }

  static HWY_INLINE void end(const GemmStrip& s, TilePanels at, Totals totals) {
    const std::int64_t c_row_bytes = s.c_row_bytes;
#pragma GCC unroll 4
    for (int v = 0; v < kVectors; ++v) {
      const std::int64_t col = at.col(v * Dot::kLanes);
      const std::int64_t bytes = 4 * (s.cols - col);
      if (bytes <= 0) break;
      // x + −0 is x for every x.
      const Lanes nothing = kExact ? Lanes{} : as<Lanes>(-Reals{});
      const Lanes bias = s.bias == nullptr ? nothing : load_bytes<Lanes>(s.bias + 4 * col, bytes);
      Reals scale{};
      if constexpr (kKind == WeightKind::kInt8) {
        scale = load<Reals>(s.scales + col / kPanelWidth * s.scales_panel_bytes +
                            v % kPanelVectors * sizeof(Reals));
      }
      std::byte* const c = s.c + 4 * col;
#pragma GCC unroll 8
      for (int r = 0; r < kRows; ++r) {
        Lanes x = totals[r][v];
        if constexpr (kKind == WeightKind::kInt8) x = as<Lanes>(as<Reals>(x) * scale);
        x = kExact ? x + bias : as<Lanes>(as<Reals>(x) + as<Reals>(bias));
        store_bytes(x, c + r * c_row_bytes, bytes);
      }
    }
  }
};

/// How many rows, and how many panels with that many rows, fill the registers.
template <class Dot>
inline constexpr int kMaxRows = std::min<int>(6, Dot::kSums* Dot::kLanes / kPanelWidth);
template <class Dot, int kRows = kMaxRows<Dot>>
inline constexpr int kFitPanels = panels_that_fit(Dot::kSums * Dot::kLanes, kRows);

/// Needs a depth above 0.
template <class Dot, WeightKind kKind, Source kSource, int kRows>
void strip(const GemmStrip& s) {
  if constexpr (kRows > 1) {
    if (s.rows < kRows) return strip<Dot, kKind, kSource, kRows - 1>(s);
  }
  // Unpacked weights are for many rows, so their short strips are rare.
  constexpr int kPanels = kFitPanels < Dot, kSource == Source::kUnpacked ? kMaxRows<Dot> : kRows > ;
  const std::int64_t panels = core::ceil_div(s.cols, kPanelWidth);
  const std::int64_t wide = panels / kPanels;
  Prefetcher prefetcher(s.ahead, s.ahead_bytes,
                        (wide + panels % kPanels) * core::ceil_div(s.depth, kRunLength));
  for (std::int64_t i = 0; i < wide; ++i) {
    Tile<Dot, kKind, kSource, kRows, kPanels>::compute(s, {i, wide}, prefetcher);
  }
  for (std::int64_t i = wide * kPanels; i < panels; ++i) {
    Tile<Dot, kKind, kSource, kRows, 1>::compute(s, {i, 1}, prefetcher);
  }
}

/// The row of the table that reads the packed weight in place. `cycles` is the time of Dot::add.
template <class Dot, WeightKind kKind, int kRows = kMaxRows<Dot>>
constexpr MicroKernel in_place(core::Isa isa, float cycles) {
  constexpr Source kSource = source_of(kKind);
  constexpr bool kDecodes =
      kSource != Source::kBytes || Dot::kForm == RowForm::kWords || Dot::kSigned;
  constexpr float kVectors = float{kPanelWidth} / Dot::kLanes;
  constexpr float kLoads = kVectors * steps_per_run(Dot::kForm);
  constexpr float kFlush = kKind >= WeightKind::kInt8Groups ? 1.5F
                           : kKind == WeightKind::kInt8     ? 0.6F
                                                            : 0;
  return {isa,
          kKind,
          Dot::kForm,
          kRows,
          kFitPanels<Dot, kRows> * kPanelWidth,
          &strip<Dot, kKind, kSource, kRows>,
          {.row = kLoads * cycles + kVectors * kFlush,
           .strip = kLoads * (kDecodes ? 0.25F : 0.1F) + 0.01F * kRows}};
}

/// For large M, where decoding the weights once beats decoding them in every strip.
template <class Dot, WeightKind kKind>
constexpr MicroKernel staged(core::Isa isa, float cycles) {
  constexpr Source kSource = source_of(kKind);
  constexpr float kLoads = float{kPanelWidth} / Dot::kLanes * steps_per_run(Dot::kForm);
  MicroKernel kernel = in_place<Dot, kKind>(isa, cycles);
  kernel.strip = &strip<Dot, kKind, Source::kUnpacked, kMaxRows<Dot>>;
  kernel.cost.strip -= kLoads * 0.15F;
  kernel.cost.unpack = kLoads * (kSource == Source::kNibbles ? 1.1F : 3);
  kernel.unpack = &Weights<Dot, kSource>::unpack;
  kernel.unpacked_run_bytes = Weights<Dot, Source::kUnpacked>::kRunBytes;
  return kernel;
}

/// The rows of one instruction set. `Exact` and `Grouped` take any bytes, and `Short` may sum a run
/// in 16 bits.
template <class Exact, class Short = Exact, class Grouped = Exact>
constexpr auto integer_kernels(core::Isa isa, float cycles) {
  using enum WeightKind;
  const std::array rows{
      in_place<Exact, kBytes, 1>(isa, cycles),        in_place<Exact, kBytes>(isa, cycles),
      in_place<Short, kInt8, 1>(isa, cycles),         in_place<Short, kInt8>(isa, cycles),
      in_place<Grouped, kInt8Groups, 1>(isa, cycles), in_place<Grouped, kInt8Groups>(isa, cycles),
      in_place<Short, kInt4Groups, 1>(isa, cycles),   in_place<Short, kInt4Groups>(isa, cycles),
      staged<Short, kInt4Groups>(isa, cycles)};
  if constexpr (Exact::kForm == RowForm::kWords) {
    return join(rows, std::array{staged<Exact, kBytes>(isa, cycles),
                                 staged<Exact, kInt8Groups>(isa, cycles)});
  } else {
    return rows;
  }
}

/// The rows for fast math, which round any float weight to bf16.
template <class Dot>
constexpr auto bf16_kernels(core::Isa isa) {
  const auto row = [isa](WeightKind kind, auto* unpack) -> MicroKernel {
    constexpr float kLoads = float{kPanelWidth} / Dot::kLanes * steps_per_run(Dot::kForm);
    return {isa,
            kind,
            Dot::kForm,
            kMaxRows<Dot>,
            kFitPanels<Dot> * kPanelWidth,
            &strip<Dot, WeightKind::kBf16, Source::kUnpacked, kMaxRows<Dot>>,
            {.row = kLoads * 0.5F, .strip = kLoads * 0.1F, .unpack = kLoads * 6},
            unpack,
            Weights<Dot, Source::kUnpacked>::kRunBytes};
  };
  return std::array{row(WeightKind::kF32, &unpack_bf16<Dot, DataType::kF32>),
                    row(WeightKind::kF16, &unpack_bf16<Dot, DataType::kF16>),
                    row(WeightKind::kBf16, &unpack_bf16<Dot, DataType::kBf16>),
                    in_place<Dot, WeightKind::kBf16, 1>(isa, 0.5F),
                    in_place<Dot, WeightKind::kBf16>(isa, 0.5F)};
}

}  // namespace atb::kernels::HWY_NAMESPACE::dot
HWY_AFTER_NAMESPACE();

#endif
