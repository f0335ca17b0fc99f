// What Conv and WindowPool share: where their window lies, and the step that folds it in each
// plane.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "atb/infer_op_params.h"
#include "kernels/window.h"
#include "ops/param_fields.h"
#include "runtime/builder.h"
#include "runtime/value.h"

namespace atb {
BOOST_DESCRIBE_ENUM(Padding, kExplicit, kSameUpper, kSameLower)
}

namespace atb::ops {

/// As in WindowPoolParam.
struct WindowParams {
  std::span<const std::int64_t> window;
  std::span<const std::int64_t> strides;
  std::span<const std::int64_t> dilations;
  std::span<const std::int64_t> pads;
  Padding padding;
  bool ceil = false;
};

/// Throws unless x is [N, C, ...] with 1 to 3 spatial axes.
void check_spatial(const runtime::Value& x);

/// The window over such an x. Throws if the params do not fit it.
kernels::Window window_over(const runtime::Value& x, const WindowParams& params);

/// [N, channels, ...], with the window's outputs on the spatial axes of x.
Dims windowed_shape(const runtime::Value& x, std::int64_t channels, const kernels::Window& window);

/// x as the kernels read it: f32 without gaps.
runtime::Value as_planes(runtime::Builder& builder, const runtime::Value& x);

/// Adds the step that sets `y` to the fold of each plane of x, with weights [C, taps] if the kernel
/// takes any. All are f32 without gaps.
void add_window_fold(runtime::Builder& builder, std::string_view family,
                     kernels::WindowKernel kernel, const kernels::Window& window,
                     const runtime::Value& x, const runtime::Value& weights,
                     const runtime::Value& y);

}  // namespace atb::ops
