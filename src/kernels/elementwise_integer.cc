// The routines for integers: plain loops, the same on every instruction set.
#include <cstring>
#include <type_traits>
#include <utility>

#include "core/types.h"
#include "kernels/elementwise.h"

namespace atb::kernels {
namespace {

/// A bool as it lies in a tensor, where any byte but 0 is true.
using Truth = std::uint8_t;

template <class T>
T load(ConstTile tile, std::int64_t row, std::int64_t col) {
  T value;
  std::memcpy(&value, tile.data + row * tile.row_bytes + col * std::int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <auto kOp, class Result, class... Args, std::size_t... kArgs>
constexpr ElementwiseKernel loop_over(std::index_sequence<kArgs...> /*args*/) {
  return [](const ConstTile* args, Tile out, std::int64_t rows, std::int64_t cols) {
    const ConstTile tiles[] = {args[kArgs]...};
    for (std::int64_t row = 0; row < rows; ++row) {
      std::byte* to = out.data + row * out.row_bytes;
      for (std::int64_t col = 0; col < cols; ++col, to += sizeof(Result)) {
        const Result value = kOp(load<Args>(tiles[kArgs], row, col)...);
        std::memcpy(to, &value, sizeof value);
      }
    }
  };
}

template <auto kOp, class Result, class... Args>
constexpr ElementwiseKernel loop_for(Result (* /*signature*/)(Args...)) {
  return loop_over<kOp, Result, Args...>(std::index_sequence_for<Args...>());
}

template <auto kOp>
constexpr ElementwiseKernel kLoop = loop_for<kOp>(kOp);

template <class T>
struct Integer {
  // Unsigned arithmetic wraps where signed would be undefined.
  using Wrapping = std::make_unsigned_t<decltype(T{} + T{})>;

  static bool negative(T a) { return std::cmp_less(a, 0); }
  static bool minus_one(T a) { return std::cmp_equal(a, -1); }
  static Wrapping wrapping(T a) { return static_cast<std::make_unsigned_t<T>>(a); }

  static T add(T a, T b) { return static_cast<T>(wrapping(a) + wrapping(b)); }
  static T sub(T a, T b) { return static_cast<T>(wrapping(a) - wrapping(b)); }
  static T mul(T a, T b) { return static_cast<T>(wrapping(a) * wrapping(b)); }
  static T neg(T a) { return sub(0, a); }
  static T abs(T a) { return negative(a) ? neg(a) : a; }
  static T sign(T a) { return static_cast<T>(negative(a) ? -1 : a != 0); }
  static T square(T a) { return mul(a, a); }
  static T min(T a, T b) { return a < b ? a : b; }
  static T max(T a, T b) { return a < b ? b : a; }

  // Dividing the lowest value by −1 would trap, as dividing by 0 would.
  static T div(T a, T b) {
    if (b == 0) return 0;
    return minus_one(b) ? neg(a) : static_cast<T>(a / b);
  }

  static T mod(T a, T b) {
    if (b == 0 || minus_one(b)) return 0;
    const auto remainder = static_cast<T>(a % b);
    return remainder != 0 && negative(remainder) != negative(b) ? add(remainder, b) : remainder;
  }

  static T floor_div(T a, T b) {
    return mod(a, b) != 0 && negative(a) != negative(b) ? sub(div(a, b), 1) : div(a, b);
  }

  static T pow(T base, T exponent) {
    if (negative(exponent) && base != 1 && !minus_one(base)) return 0;
    T result = 1;
    for (Wrapping rest = wrapping(exponent); rest != 0; rest >>= 1U, base = square(base)) {
      if ((rest & 1U) != 0) result = mul(result, base);
    }
    return result;
  }

  static bool equal(T a, T b) { return a == b; }
  static bool not_equal(T a, T b) { return a != b; }
  static bool less(T a, T b) { return a < b; }
  static bool less_equal(T a, T b) { return a <= b; }
  static bool greater(T a, T b) { return a > b; }
  static bool greater_equal(T a, T b) { return a >= b; }
  static T where(Truth condition, T yes, T no) { return condition != 0 ? yes : no; }

  static constexpr ElementwiseKernels kKernels{
      .add = kLoop<add>,
      .sub = kLoop<sub>,
      .mul = kLoop<mul>,
      .div = kLoop<div>,
      .floor_div = kLoop<floor_div>,
      .mod = kLoop<mod>,
      .pow = kLoop<pow>,
      .min = kLoop<min>,
      .max = kLoop<max>,
      .equal = kLoop<equal>,
      .not_equal = kLoop<not_equal>,
      .less = kLoop<less>,
      .less_equal = kLoop<less_equal>,
      .greater = kLoop<greater>,
      .greater_equal = kLoop<greater_equal>,
      .where = kLoop<where>,
      .neg = kLoop<neg>,
      .abs = kLoop<abs>,
      .sign = kLoop<sign>,
      .square = kLoop<square>,
  };
};

}  // namespace

const ElementwiseKernels& integer_kernels(DataType type) {
  return *core::visit_integer(type,
                              []<class T>(std::type_identity<T>) { return &Integer<T>::kKernels; });
}

}  // namespace atb::kernels
