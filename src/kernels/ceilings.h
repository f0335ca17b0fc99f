// Loops that do nothing but use one part of the CPU as hard as it can be used.
#pragma once

#include <cstdint>

#include "core/isa.h"

namespace atb::kernels {

/// Each returns how many operations it did, a multiply-add being two, or how many bytes it read.
struct CeilingLoops {
  double (*multiply_floats)(std::int64_t steps);
  double (*multiply_bytes)(std::int64_t steps);
  double (*read)(const float* data, std::int64_t count);
};

CeilingLoops ceiling_loops(core::Isa isa);

}  // namespace atb::kernels
