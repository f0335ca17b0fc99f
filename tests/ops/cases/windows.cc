// Conv and WindowPool.
#include <algorithm>
#include <cmath>

#include "tests/ops/table.h"

namespace atb::test {
namespace {

using enum Padding;

/// In place of an element's position: in the padding, and past even that.
constexpr std::int64_t kPadding = -1;
constexpr std::int64_t kBeyond = -2;

struct Windows {
  Dims shape;
  /// For each output of a plane, the position in the plane of each tap.
  std::vector<Integers> taps;
};

/// The same for one axis.
std::vector<Integers> windows_along(const WindowPoolParam& p, std::size_t i, std::int64_t size) {
  const std::int64_t stride = p.strides.empty() ? 1 : p.strides[i];
  const std::int64_t dilation = p.dilations.empty() ? 1 : p.dilations[i];
  const std::int64_t span = (p.window[i] - 1) * dilation + 1;
  std::int64_t before = p.pads.empty() ? 0 : p.pads[i];
  std::int64_t after = p.pads.empty() ? 0 : p.pads[p.window.size() + i];
  if (p.padding != kExplicit) {
    // One element at a time, to alternate ends, until the last window fits.
    while ((size - 1) / stride * stride + span > before + size + after) {
      ++((before == after) == (p.padding == kSameUpper) ? after : before);
    }
  }
  std::vector<Integers> windows;
  for (std::int64_t start = -before;; start += stride) {
    const std::int64_t overhang = start + span - size - after;
    if (p.ceil ? overhang >= stride || start >= size : overhang > 0) return windows;
    Integers& taps = windows.emplace_back();
    for (std::int64_t at = start; at < start + span; at += dilation) {
      taps.push_back(at >= size + after ? kBeyond : at < 0 || at >= size ? kPadding : at);
    }
  }
}

Windows windows_of(const WindowPoolParam& param, const Tensor& x, std::int64_t channels) {
  Windows all{{x.shape()[0], channels}, {{0}}};
  for (std::size_t i = 0; i + 2 < x.rank(); ++i) {
    const std::int64_t size = x.shape()[2 + i];
    const std::vector<Integers> along = windows_along(param, i, size);
    all.shape.push_back(std::ssize(along));
    std::vector<Integers> joined;
    for (const Integers& outer : all.taps) {
      for (const Integers& inner : along) {
        Integers& taps = joined.emplace_back();
        for (const std::int64_t a : outer) {
          for (const std::int64_t b : inner) {
            taps.push_back(std::min(a, b) < 0 ? std::min(a, b) : a * size + b);
          }
        }
      }
    }
    all.taps = joined;
  }
  return all;
}

std::int64_t plane_size(const Tensor& x) { return count_of(part_of(x.shape(), 2, x.rank())); }

Outputs conv(const ConvParam& param, const Inputs& in) {
  const Dims& sizes = in[1].shape();
  const std::int64_t channels = sizes[0];
  const std::int64_t planes = sizes[1];
  const auto [shape, windows] = windows_of({.window = Integers(sizes.begin() + 2, sizes.end()),
                                            .strides = param.strides,
                                            .dilations = param.dilations,
                                            .pads = param.pads,
                                            .padding = param.padding},
                                           in[0], channels);
  const Doubles x = to_doubles(in[0]);
  const Doubles weight = to_doubles(in[1]);
  const Doubles bias = values_as(in[2], {channels});
  const std::int64_t plane = plane_size(in[0]);
  std::vector<Estimate> y;
  for (std::int64_t row = 0; row < shape[0] * channels; ++row) {
    const std::int64_t m = row % channels;
    const std::int64_t first_plane = row / (channels / param.groups) * planes;
    for (const Integers& taps : windows) {
      double sum = bias[m];
      double magnitude = std::abs(sum);
      std::int64_t next = m * planes * std::ssize(taps);
      for (std::int64_t c = first_plane; c < first_plane + planes; ++c) {
        for (const std::int64_t at : taps) {
          const double term = weight[next++] * (at < 0 ? 0 : x[c * plane + at]);
          sum += term;
          magnitude += std::abs(term);
        }
      }
      y.push_back({sum, sum_error(planes * std::ssize(taps) + 1, magnitude)});
    }
  }
  return {within(in[0].dtype(), shape, y)};
}

Outputs window_pool(const WindowPoolParam& param, const Inputs& in) {
  const DataType type = in[0].dtype();
  const auto [shape, windows] = windows_of(param, in[0], in[0].shape()[1]);
  const Doubles x = to_doubles(in[0]);
  Doubles greatest;
  std::vector<Estimate> means;
  for (std::int64_t plane = 0; plane < shape[0] * shape[1]; ++plane) {
    for (const Integers& taps : windows) {
      double max = type == kU8 ? 0 : type == kI8 ? -128 : -kInf;
      double sum = 0;
      double magnitude = 0;
      double count = 0;
      for (const std::int64_t at : taps) {
        if (at >= (param.op == WindowOp::kPaddedMean ? kPadding : 0)) ++count;
        if (at < 0) continue;
        const double value = x[plane * plane_size(in[0]) + at];
        max = max_or_nan(max, value);
        sum += value;
        magnitude += std::abs(value);
      }
      greatest.push_back(max);
      means.push_back({sum / count, sum_error(std::ssize(taps) + 1, magnitude) / count});
    }
  }
  return {param.op == WindowOp::kMax ? exactly(from_doubles(type, shape, greatest))
                                     : within(type, shape, means)};
}

struct Geometry {
  Integers plane;
  WindowPoolParam param;
};

/// Rows shorter and longer than a vector, at each stride that has a path of its own.
std::vector<Geometry> geometries() {
  std::vector<Geometry> all = {
      {{5, 7}, {.window = {1, 1}}},
      {{7, 7}, {.window = {3, 3}, .pads = {1, 1, 1, 1}}},
      {{21, 1}, {.window = {3, 1}, .pads = {1, 0, 1, 0}}},
      {{9, 8}, {.window = {2, 3}, .dilations = {3, 2}, .pads = {0, 4, 2, 1}}},
      {{8, 12}, {.window = {4, 4}, .strides = {4, 4}}},
      {{3, 4}, {.window = {3, 4}}},
      {{2, 2}, {.window = {5, 5}, .pads = {2, 2, 2, 2}}},
      {{4, 5, 6}, {.window = {2, 3, 2}, .strides = {2, 1, 2}, .pads = {1, 0, 1, 0, 2, 1}}},
      {{5}, {.window = {2}, .strides = {1LL << 40}, .pads = {1LL << 40, 0}}},
      {{0, 3}, {.window = {1, 2}, .pads = {1, 0, 1, 0}}},
  };
  for (const std::int64_t stride : {1, 2, 3}) {
    all.push_back({{101}, {.window = {3}, .strides = {stride}, .pads = {1, 1}}});
    all.push_back({{5, 37}, {.window = {3, 2}, .strides = {2, stride}, .pads = {4, 3, 0, 1}}});
    for (const Padding padding : {kSameUpper, kSameLower}) {
      all.push_back({{6, 7}, {.window = {2, 4}, .strides = {stride, stride}, .padding = padding}});
    }
  }
  return all;
}

Dims joined(Dims first, const Integers& rest) {
  for (const std::int64_t size : rest) first.push_back(size);
  return first;
}

void fill_conv(Table& t) {
  for (const auto& [plane, p] : geometries()) {
    // Dense, in groups, and with a weight for each plane.
    for (const auto& [channels, groups] : {std::pair(7, 1), {6, 2}, {4, 4}}) {
      t.add(conv, {p.strides, p.dilations, p.pads, p.padding, groups},
            {t.random(joined({2, 4}, plane)), t.random(joined({channels, 4 / groups}, p.window)),
             t.random({channels})});
    }
  }
  for (const std::int64_t groups : {1, 3}) {
    const ConvParam same{.pads = {1, 1, 1, 1}, .groups = groups};
    const Dims weight{3, 3 / groups, 3, 3};
    for (const DataType type : kFloats) {
      t.add(conv, same,
            {t.random(type, {1, 3, 5, 9}), t.random(type, weight), t.random(type, {3})});
      t.add(conv, same, {t.random(type, {1, 3, 5, 9}), t.random(weight)});
    }
    // At the end of a row, where it must not reach the start of the next.
    t.add(conv, same, {t.random_with({1, 3, 5, 9}, 45 + 17, kNan), t.random(weight)});
    t.add(conv, same, {t.random({0, 3, 5, 9}), t.random(weight)});
    t.add(conv, same,
          {broadcast_to(t.random({9}), {2, 3, 5, 9}), broadcast_to(t.random({3}), weight),
           broadcast_to(t.random({1}), {3})});
  }
  t.add(conv, {}, {t.random({2, 0, 5}), t.random({3, 0, 2}), t.random({3})});
  t.add(conv, {}, {t.random({2, 3, 5}), t.random({0, 3, 2})});
  t.add(conv, {.groups = 2}, {t.random({2, 2, 9}), t.random({6, 1, 3})});
  t.add(conv, {.groups = 2}, {t.random({2, 6, 9}), t.random({2, 3, 3})});
  t.add(conv, {.groups = 19}, {t.random({2, 19, 20, 19}), t.random({19, 1, 3, 3})});
  // Cut along K within a plane's taps, along M, and along the outputs.
  t.add(conv, {.pads = {1, 1, 1, 1}}, {t.random({1, 131, 7, 7}), t.random({5, 131, 3, 3})});
  t.add(conv, {}, {t.random({1, 1, 1110}), t.random({2, 1, 1100})});
  t.add(conv, {}, {t.random({1, 9, 70}), t.random({487, 9, 1}), t.random({487})});

  const Tensor x = t.random({1, 4, 5});
  const Tensor weight = t.random({6, 4, 3});
  t.refuse(ConvParam{}, {t.random({4, 5}), t.random({6, 5})}, {"[4, 5]", "spatial"});
  t.refuse(ConvParam{}, {x, t.random({6, 3, 3})}, {"weight", "[6, 3, 3]", "[M, 4, ...]"});
  t.refuse(ConvParam{}, {x, t.random({6, 4})}, {"weight", "[6, 4]", "3 axes"});
  t.refuse(ConvParam{}, {x, t.random({6, 4, 0})}, {"window", "[0]"});
  t.refuse(ConvParam{}, {x, t.random({6, 4, 6})}, {"spans 6", "only 5"});
  t.refuse(ConvParam{}, {x, weight, t.random({4})}, {"bias", "[4]", "[6]"});
  t.refuse(ConvParam{.groups = 0}, {x, weight}, {"groups", "0"});
  t.refuse(ConvParam{.groups = 3}, {x, weight}, {"groups", "4 channels"});
  t.refuse(ConvParam{.groups = 4}, {x, t.random({6, 1, 3})}, {"groups", "6 output channels"});
  t.refuse(ConvParam{.strides = {1, 1}}, {x, weight}, {"strides", "2", "1"});
  t.refuse(ConvParam{.strides = {0}}, {x, weight}, {"strides", "[0]"});
  t.refuse(ConvParam{.strides = {INT64_MAX}}, {x, weight}, {"strides", "2^47"});
  t.refuse(ConvParam{.dilations = {1LL << 47}}, {x, weight}, {"dilation", "2^47"});
  t.refuse(ConvParam{.pads = {1}}, {x, weight}, {"pads", "1", "2"});
  t.refuse(ConvParam{.pads = {-1, 0}}, {x, weight}, {"pads", "[-1, 0]"});
  t.refuse(ConvParam{.pads = {1LL << 47, 1LL << 47}}, {x, weight}, {"2^47"});
  t.refuse(ConvParam{.pads = {1, 1}, .padding = kSameUpper}, {x, weight}, {"pads", "explicit"});
}

void fill_window_pool(Table& t) {
  for (const WindowOp op : {WindowOp::kMax, WindowOp::kMean, WindowOp::kPaddedMean}) {
    for (Geometry& each : geometries()) {
      each.param.op = op;
      t.add(window_pool, each.param, {t.random(joined({2, 3}, each.plane))});
    }
    for (const std::int64_t size : {1, 4, 5, 6}) {
      t.add(window_pool, {op, {3, 2}, {2, 3}, {}, {1, 0, 1, 0}, kExplicit, true},
            {t.random({1, 2, size, size})});
    }
    const WindowPoolParam halve{op, {3, 3}, {2, 2}, {}, {1, 1, 1, 1}};
    for (const DataType type : kFloats) t.add(window_pool, halve, {t.random(type, {1, 3, 6, 9})});
    t.add(window_pool, halve, {t.random({2, 19, 35, 33})});
    t.add(window_pool, halve, {t.random_with({1, 3, 6, 9}, 54 + 17, kNan)});
    t.add(window_pool, halve, {t.random({2, 0, 6, 9})});
    t.add(window_pool, halve, {broadcast_to(t.random({9}), {2, 3, 6, 9})});
  }
  for (const DataType type : {kU8, kI8}) {
    t.add(window_pool, {.window = {2}, .pads = {2, 1}}, {t.bits(type, {2, 3, 67})});
  }

  const Tensor x = t.random({1, 4, 5});
  t.refuse(WindowPoolParam{}, {x}, {"window", "empty"});
  t.refuse(WindowPoolParam{.window = {2, 2}}, {x}, {"window", "2", "1"});
  t.refuse(WindowPoolParam{.window = {0}}, {x}, {"window", "[0]"});
  t.refuse(WindowPoolParam{.window = {6}}, {x}, {"spans 6", "only 5"});
  t.refuse(WindowPoolParam{.window = {2}}, {t.random({4, 5})}, {"[4, 5]", "spatial"});
  t.refuse(WindowPoolParam{.window = {1LL << 40}, .padding = kSameUpper}, {x}, {"65536"});
  t.refuse(WindowPoolParam{WindowOp::kMean, {2}}, {t.bits(kU8, {1, 4, 5})}, {"u8", "mean"});
}

const Family kConv("conv", fill_conv);
const Family kWindowPool("window_pool", fill_window_pool);

}  // namespace
}  // namespace atb::test
