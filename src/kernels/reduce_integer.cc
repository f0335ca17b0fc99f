// The order of an integer reduction does not matter, so these are plain loops.
#include <algorithm>
#include <array>
#include <limits>
#include <type_traits>

#include "core/types.h"
#include "kernels/reduce.h"

namespace atb::kernels {
namespace {

template <class T>
struct Total {
  std::uint64_t sum = 0;
  void add(T value, std::int64_t) { sum += static_cast<std::uint64_t>(value); }
  T result(std::int64_t) const { return static_cast<T>(sum); }
};

template <class T>
struct Product {
  std::uint64_t product = 1;
  void add(T value, std::int64_t) { product *= static_cast<std::uint64_t>(value); }
  T result(std::int64_t) const { return static_cast<T>(product); }
};

template <class T>
struct Mean {
  __int128_t sum = 0;
  void add(T value, std::int64_t) { sum += value; }
  T result(std::int64_t length) const { return static_cast<T>(length == 0 ? 0 : sum / length); }
};

template <class T>
struct Greatest {
  T best = std::numeric_limits<T>::lowest();
  void add(T value, std::int64_t) { best = std::max(best, value); }
  T result(std::int64_t) const { return best; }
};

template <class T>
struct Least {
  T best = std::numeric_limits<T>::max();
  void add(T value, std::int64_t) { best = std::min(best, value); }
  T result(std::int64_t) const { return best; }
};

template <class T>
struct FirstGreatest {
  T best = std::numeric_limits<T>::lowest();
  std::int64_t position = 0;
  void add(T value, std::int64_t i) {
    if (value > best) *this = {value, i};
  }
  std::int64_t result(std::int64_t) const { return position; }
};

template <class T>
struct FirstLeast {
  T best = std::numeric_limits<T>::max();
  std::int64_t position = 0;
  void add(T value, std::int64_t i) {
    if (value < best) *this = {value, i};
  }
  std::int64_t result(std::int64_t) const { return position; }
};

template <template <class> class Accumulator, class T>
void reduce(const Lines& lines, const std::byte* x_bytes, std::byte* y_bytes) {
  // A bool is read as a byte, since it may hold any value.
  using Stored = std::conditional_t<std::is_same_v<T, bool>, std::uint8_t, T>;
  const auto* x = reinterpret_cast<const Stored*>(x_bytes);
  auto* y = reinterpret_cast<decltype(Accumulator<T>().result(0))*>(y_bytes);
  const std::int64_t length = lines.length;
  if (!lines.columns) {
    for (std::int64_t r = 0; r < lines.count; ++r) {
      const Stored* row = x + r * lines.x_stride;
      Accumulator<T> line;
      for (std::int64_t i = 0; i < length; ++i) line.add(static_cast<T>(row[i]), i);
      y[r] = line.result(length);
    }
    return;
  }
  constexpr std::int64_t kStrip = 128;
  for (std::int64_t first = 0; first < lines.count; first += kStrip) {
    const auto width = static_cast<std::size_t>(std::min(kStrip, lines.count - first));
    std::array<Accumulator<T>, kStrip> strip;
    for (std::int64_t i = 0; i < length; ++i) {
      const Stored* row = x + i * lines.x_stride + first;
      for (std::size_t c = 0; c < width; ++c) strip[c].add(static_cast<T>(row[c]), i);
    }
    for (std::size_t c = 0; c < width; ++c) *y++ = strip[c].result(length);
  }
}

}  // namespace

IntegerReduceKernels integer_reduce_kernels(DataType type) {
  if (type == DataType::kBool) {
    return {nullptr,
            nullptr,
            nullptr,
            reduce<Greatest, bool>,
            reduce<Least, bool>,
            reduce<FirstGreatest, bool>,
            reduce<FirstLeast, bool>};
  }
  return core::visit_integer(type, []<class T>(std::type_identity<T>) {
    return IntegerReduceKernels{reduce<Total, T>,     reduce<Product, T>, reduce<Mean, T>,
                                reduce<Greatest, T>,  reduce<Least, T>,   reduce<FirstGreatest, T>,
                                reduce<FirstLeast, T>};
  });
}

}  // namespace atb::kernels
