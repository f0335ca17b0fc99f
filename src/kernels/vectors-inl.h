// The compiler's own vector types, for the integer kernels. Unlike Highway's they may have any
// width on any target, so a run takes four vectors whatever the target, and a GEMM kernel for a
// wide instruction set can be tested on a narrow one.
//
// This header is read once per target, so it is guarded by Highway's toggle.
#if defined(ATB_KERNELS_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef ATB_KERNELS_VECTORS_INL_H_
#undef ATB_KERNELS_VECTORS_INL_H_
#else
#define ATB_KERNELS_VECTORS_INL_H_
#endif

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

#include "kernels/simd.h"

HWY_BEFORE_NAMESPACE();
namespace atb::kernels::HWY_NAMESPACE {

template <class T, int kCount>
struct VectorOf {
  // NOLINTNEXTLINE(modernize-use-using): GCC ignores the attribute on an alias.
  typedef T Type __attribute__((vector_size(kCount * sizeof(T))));
};
template <class T, int kCount>
using Vector = typename VectorOf<T, kCount>::Type;

/// The same bits as another type.
template <class To, class From>
HWY_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

/// At any alignment.
template <class V>
HWY_INLINE V load(const void* from) {
  V value;
  std::memcpy(&value, from, sizeof(V));
  return value;
}
template <class V>
HWY_INLINE void store(V value, void* to) {
  std::memcpy(to, &value, sizeof(V));
}

/// Inlined, a copy of unknown length is a hundred instructions.
[[gnu::cold]] HWY_NOINLINE inline void copy_part(void* to, const void* from, std::int64_t bytes) {
  if (bytes > 0) std::memcpy(to, from, static_cast<std::size_t>(bytes));
}

/// No more than `bytes`, which may be negative, and then zeros.
template <class V>
HWY_INLINE V load_bytes(const void* from, std::int64_t bytes) {
  if (bytes >= std::int64_t{sizeof(V)}) return load<V>(from);
  std::byte part[sizeof(V)] = {};
  copy_part(part, from, bytes);
  return load<V>(part);
}
template <class V>
HWY_INLINE void store_bytes(V value, void* to, std::int64_t bytes) {
  if (bytes >= std::int64_t{sizeof(V)}) return store(value, to);
  std::byte part[sizeof(V)];
  store(value, part);
  copy_part(to, part, bytes);
}

template <class V>
HWY_INLINE V larger(V a, V b) {
  return a > b ? a : b;
}
template <class V>
HWY_INLINE V smaller(V a, V b) {
  return a < b ? a : b;
}

using Floats8 = Vector<float, 8>;
using Ints8 = Vector<std::int32_t, 8>;
/// For sums that may wrap.
using Words8 = Vector<std::uint32_t, 8>;
/// As many floats as the target holds, and at least eight.
using Widest = Vector<float, std::max<int>(kLanes, 8)>;

/// Adding this to a float below 2^22 rounds it to an integer, ties to even, which lands in the
/// sum's low bits.
inline constexpr float kRounder = 0x1.8p23F;
/// Values whose largest magnitude is under this are quantised as zeros, so that no scale or its
/// inverse leaves the range of normal floats.
inline constexpr float kTiny = 0x1p-100F;

// The functions below take vectors of one or two *eights*, and treat each eight by itself.

template <class V>
inline constexpr int kLanesOf = sizeof(V) / 4;
template <class V>
using WordsLike = Vector<std::uint32_t, kLanesOf<V>>;

/// Lane i is lane kSource(i) of the lanes of `a` followed by those of `b`.
template <auto kSource, int kCount, class V>
HWY_INLINE auto pick(V a, V b) {
  return [a, b]<int... kI>(std::integer_sequence<int, kI...>) HWY_ATTR {
    return __builtin_shufflevector(a, b, kSource(kI)...);
  }(std::make_integer_sequence<int, kCount>());
}

/// With each lane in the place of the one whose number differs in `kBit`.
template <int kBit, class V>
HWY_INLINE V swapped(V x) {
  return pick<[](int i) { return i ^ kBit; }, kLanesOf<V>>(x, x);
}

template <class Reals>
HWY_INLINE Reals magnitudes(Reals x) {
  return as<Reals>(as<WordsLike<Reals>>(x) & 0x7FFFFFFFU);
}

/// The greatest of eight magnitudes, in each lane. As integers, NaNs are greater than all else.
template <class Words>
HWY_INLINE auto largest(Words x) {
  x = larger(x, swapped<4>(x));
  x = larger(x, swapped<2>(x));
  return as<Vector<float, kLanesOf<Words>>>(larger(x, swapped<1>(x)));
}

/// The sum of a's lanes in the even lanes, and of b's in the odd ones.
template <class V>
HWY_INLINE V sums_of_two(V a, V b) {
  constexpr int kCount = kLanesOf<V>;
  V x = pick<[](int i) { return i % 2 * kCount + i / 4 * 4 + i % 4 / 2; }, kCount>(a, b) +
        pick<[](int i) { return i % 2 * kCount + i / 4 * 4 + i % 4 / 2 + 2; }, kCount>(a, b);
  x += swapped<4>(x);
  return x + swapped<2>(x);
}

template <class Reals>
HWY_INLINE Reals square_roots(Reals x) {
  const hn::CappedTag<float, kLanesOf<Reals>> d;
  auto lanes = as<std::array<float, kLanesOf<Reals>>>(x);
#pragma GCC unroll 8
  for (std::size_t i = 0; i < lanes.size(); i += hn::MaxLanes(d)) {
    hn::StoreU(hn::Sqrt(hn::LoadU(d, &lanes[i])), d, &lanes[i]);
  }
  return as<Reals>(lanes);
}

/// 32 consecutive elements in each eight.
template <class V>
struct Run {
  V a, b, c, d;
};

/// `count` > 0 floats, or the first 32 of them, and then zeros.
HWY_INLINE Run<Floats8> load_run(const float* x, std::int64_t count) {
  float padded[32];
  if (HWY_UNLIKELY(count < 32)) {
    std::fill(std::copy_n(x, count, padded), padded + 32, 0.0F);
    x = padded;
  }
  return {load<Floats8>(x), load<Floats8>(x + 8), load<Floats8>(x + 16), load<Floats8>(x + 24)};
}

/// The same for bytes, which are xor-ed with `flip` and then read as signed.
HWY_INLINE Run<Words8> load_run(const std::byte* x, std::int64_t count, std::byte flip) {
  std::byte padded[32];
  if (HWY_UNLIKELY(count < 32)) {
    std::fill(std::copy_n(x, count, padded), padded + 32, flip);
    x = padded;
  }
  // Quad i of the bytes in lanes 0 to 3 and quad i + 1 in the others, each shifted into place.
  const Words8 quads = load<Words8>(x) ^ (0x01010101U * std::to_integer<std::uint32_t>(flip));
  const Words8 up{24, 16, 8, 0, 24, 16, 8, 0};
  return {
      as<Words8>(as<Ints8>(__builtin_shufflevector(quads, quads, 0, 0, 0, 0, 1, 1, 1, 1) << up) >>
                 24),
      as<Words8>(as<Ints8>(__builtin_shufflevector(quads, quads, 2, 2, 2, 2, 3, 3, 3, 3) << up) >>
                 24),
      as<Words8>(as<Ints8>(__builtin_shufflevector(quads, quads, 4, 4, 4, 4, 5, 5, 5, 5) << up) >>
                 24),
      as<Words8>(as<Ints8>(__builtin_shufflevector(quads, quads, 6, 6, 6, 6, 7, 7, 7, 7) << up) >>
                 24)};
}

/// Two runs.
template <class V>
using Span = std::array<Run<V>, 2>;

/// `count` > 0 floats, or the first 64 of them, and then zeros.
HWY_INLINE Span<Floats8> load_span(const float* x, std::int64_t count) {
  return {load_run(x, count), count > 32
                                  ? load_run(x + 32, count - 32)
                                  : Run<Floats8>{Floats8{}, Floats8{}, Floats8{}, Floats8{}}};
}

/// Of x·factor: the norm of its runs' first halves or of their second halves, whichever is larger.
template <class Reals, class Factor>
HWY_INLINE Reals larger_norm(const Span<Reals>& x, Factor factor) {
  const auto squares = [factor](Reals a, Reals b) HWY_ATTR {
    return (a * factor) * (a * factor) + (b * factor) * (b * factor);
  };
  const Reals sums = sums_of_two(squares(x[0].a, x[0].b) + squares(x[1].a, x[1].b),
                                 squares(x[0].c, x[0].d) + squares(x[1].c, x[1].d));
  return square_roots(larger(sums, swapped<1>(sums)));
}

/// The nearest integers to floats below 2^22.
template <class Reals>
HWY_INLINE auto rounded(Reals x) {
  return as<WordsLike<Reals>>(x + kRounder) - as<std::uint32_t>(kRounder);
}

/// The low byte of each element, in the order of a packed run.
template <class Words>
HWY_INLINE Words interleave(const Run<Words>& x) {
  return (x.a & 0xFFU) | (x.b & 0xFFU) << 8U | (x.c & 0xFFU) << 16U | x.d << 24U;
}

}  // namespace atb::kernels::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
