// Products of float matrices by cuBLASLt.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

#include "core/device.h"

namespace atb::devices::cuda {

/// A batch of matrices whose rows, or else whose columns, have adjacent elements.
struct MatrixLayout {
  bool by_columns = false;
  /// In elements. From one row or column to the next, and at least the length of one.
  std::int64_t stride = 0;
  std::int64_t batch_stride = 0;
};

/// D = relu(A·B + C + bias), summed in f32 and rounded once. A is [m, k] and B is [k, n]. C and D
/// are contiguous [batch, m, n], and may be the same memory. The bias is [n]. No size is 0.
struct MatmulProblem {
  std::int64_t batch = 1;
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  DataType operands = DataType::kF32;  ///< Of A and B.
  DataType result = DataType::kF32;    ///< Of C, D and the bias: f32 or the operands' type.
  MatrixLayout a{};
  MatrixLayout b{};
  bool has_bias = false;
  bool relu = false;
  bool tf32 = false;  ///< Allows f32 operands to be rounded.
};

/// Each is aligned to its elements, and is faster if aligned to 16 bytes.
struct MatmulArguments {
  const void* a = nullptr;
  const void* b = nullptr;
  const void* c = nullptr;
  const void* bias = nullptr;
  void* d = nullptr;
  void* workspace = nullptr;
};

struct Matmul {
  /// For any number of threads at once. Empty if cuBLASLt cannot do it, and then `reason` says why.
  std::function<void(core::Stream&, const MatmulArguments&)> enqueue{};
  std::size_t workspace_bytes = 0;
  std::string reason{};
};

/// Chooses an algorithm.
Matmul plan_matmul(core::Accelerator& accelerator, const MatmulProblem& problem);

}  // namespace atb::devices::cuda
