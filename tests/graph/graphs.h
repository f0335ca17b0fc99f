// Shorthand for the graph tests.
#pragma once

#include <gtest/gtest.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "atb/atb.h"
#include "tests/support/checks.h"
#include "tests/support/tensors.h"

namespace atb::test {

using Tensors = std::vector<Tensor>;

inline constexpr ElementwiseParam kAdd{.op = ElementwiseOp::kAdd};
inline constexpr ElementwiseParam kMul{.op = ElementwiseOp::kMul};
inline constexpr ElementwiseParam kNeg{.op = ElementwiseOp::kNeg};
inline constexpr ActivationParam kRelu{.activation = Activation::kRelu};
inline constexpr LinearParam kLinear{};
inline constexpr UpdateRowsParam kUpdate{};

const Context& context();

Tensor floats(const Dims& shape, const Doubles& values);
Tensor indices(const Integers& values);
/// Random f32 values, different at each call.
Tensor noise(const Dims& shape);

/// What a graph did with some inputs.
struct Outcome {
  Tensors outputs{};
  /// Copies of the inputs, after the run.
  Tensors inputs{};
  Plan plan{};

  std::size_t steps() const { return plan.kernels().size(); }
  std::size_t gemms() const;
  testing::AssertionResult explains(const Parts& parts) const;
};

/// Runs on copies of the inputs, into outputs and a workspace that start as NaN and end at a page
/// that faults.
Outcome run_guarded(const Operation& graph, const Tensors& inputs, const Context& on = context());

/// Runs the graph optimised and not, and expects the same bits. Returns the optimised outcome.
Outcome run_both(GraphParam param, const Tensors& inputs);

/// x·weightᵀ + bias, in double precision.
Doubles linear_reference(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

}  // namespace atb::test
