// Attention on the tensor cores of NVIDIA's GPUs from Ampere on. It is the one kernel that is
// written in CUDA, since the kernel builder has no instructions that a warp runs together.
#pragma once

#include <string>

#include "ops/device/attention.h"

namespace atb::ops::device {

/// Returns false, having added no step, unless the device is CUDA's and the kernel fits the
/// problem.
bool add_tensor_core_attention(runtime::Builder& builder, const AttentionProblem& problem);

/// A group of this many workers takes this many queries of one head.
inline constexpr int kTensorCoreWorkers = 128;
inline constexpr std::int64_t kTensorCoreQueries = 64;

/// For q, k, v and y of one type; f32 is rounded to TF32. The head size is a multiple of 16, up to
/// 128. Each softmax weight is held as the sum of `parts` numbers of a 16-bit type.
std::string tensor_core_attention_source(DataType type, std::int64_t head_size, int parts);

}  // namespace atb::ops::device
