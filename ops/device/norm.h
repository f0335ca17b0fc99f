// LayerNorm, RmsNorm, L2Normalize and Softmax on a device. Tensors are of any float types.
#pragma once

#include <cstddef>
#include <cstdint>

#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb::ops::device {

enum class NormKind : std::uint8_t { kLayer, kRms, kL2 };

/// All have x's shape, which is not empty, or broadcast to it. Only x and y must be present.
struct NormProblem {
  NormKind kind = NormKind::kLayer;
  /// The one axis of kL2, and otherwise the first of the last axes.
  std::size_t axis = 0;
  float epsilon = 0;
  runtime::Value x{};
  runtime::Value residual{};
  runtime::Value weight{};
  runtime::Value bias{};
  runtime::Value y{};
  runtime::Value sum{};
};

void add_norm(runtime::Builder& builder, const NormProblem& problem);

void add_softmax(runtime::Builder& builder, const runtime::Value& x, std::size_t axis, bool log,
                 const runtime::Value& y);

}  // namespace atb::ops::device
