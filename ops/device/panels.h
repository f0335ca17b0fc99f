// Reading the B of a product in place, whatever its layout, as panels of 16 columns by all of K.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "core/packed_format.h"
#include "kernels/window.h"
#include "ops/device/scalars.h"

namespace atb::ops::device {

/// A column is a list of items, and an item is what one load gives: an element, or the four bytes
/// or eight nibbles of a word. A step has at most one B.
class Panels {
 public:
  /// Element i of one lane's item. If B is packed, a loop over lanes can be a vector instruction.
  using Item = std::function<Scalar(const Scalar& lane, std::size_t i)>;

  /// Each of these passes `b` to the step. A packed one is [..., N, K].
  static Panels packed(DeviceStep& step, const Value& b);
  static Panels dense(DeviceStep& step, const Value& b, std::int64_t cols, std::int64_t k_stride,
                      std::int64_t col_stride);
  /// What a window gathers from planes, as Product describes.
  static Panels patches(DeviceStep& step, const Value& b, const kernels::Window& window);

  /// For a kernel's name: "bf16", "int4_groups".
  static std::string name_of(const Value& b);

  bool is_dense() const { return source_ == Source::kDense; }
  /// True if items come in runs of 32 elements, the last of which is padded with zeros.
  bool has_runs() const { return kind_ >= core::WeightKind::kBytes; }

  /// How many items hold the first `depth` elements.
  Scalar items(const Scalar& depth) const;
  /// The k of each element of an item.
  std::vector<Scalar> positions(Form& k, const Scalar& item) const;
  /// Those elements, as f32, or as integers for u8 and i8. `matrix` is its offset: in panels if it
  /// is packed, and else in elements. Lanes past the last column are safe to read.
  Item item(Form& k, const Scalar& matrix, const Scalar& panel, const Scalar& number) const;

 private:
  enum class Source : std::uint8_t { kPacked, kDense, kPatches };

  Panels(DeviceStep& step, Source source, core::WeightKind kind, DataType dtype);

  std::int64_t items_per_run() const { return kind_ == core::WeightKind::kInt4Groups ? 4 : 8; }
  Item word(Form& k, const Scalar& start, const Scalar& number) const;

  Source source_;
  core::WeightKind kind_;
  DataType dtype_;
};

}  // namespace atb::ops::device
