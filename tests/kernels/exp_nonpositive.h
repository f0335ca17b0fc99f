#pragma once

#include "kernels/elementwise.h"

namespace atb::test {

/// exp_nonpositive(−|x|) of one row. The library has that function only inside other kernels.
kernels::ElementwiseKernel exp_of_minus_magnitude(core::Isa isa);

}  // namespace atb::test
