// The step that Matmul and Linear both lower to.
#pragma once

#include "atb/infer_op_params.h"
#include "runtime/operator.h"

namespace atb::ops {

/// result = activation(a·b + bias) + residual, of a's type.
struct Product {
  /// [..., M, K] and [..., K, N], of any float types; their leading axes broadcast. A 1-D a is a
  /// row and a 1-D b is a column. A packed b keeps its shape [N, K].
  runtime::Value a;
  runtime::Value b;
  runtime::Value bias{};
  Activation activation = Activation::kNone;
  runtime::Value residual{};
};

/// The same memory with its last two axes swapped, if it has two and is not packed.
runtime::Value transposed(const runtime::Value& value);

/// Adds the steps that set the contiguous `output` to epilogue(result), or to the result if the
/// epilogue has no expression.
void add_product(runtime::Builder& builder, const Product& product,
                 const runtime::Epilogue& epilogue, const runtime::Value& output);

}  // namespace atb::ops
