// The table of GEMM kernels, and choosing from it. Dispatch, tests and benchmarks all read it.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/isa.h"
#include "gemm/problem.h"
#include "kernels/gemm.h"

namespace atb::gemm {

using kernels::MicroKernel;

/// Every kernel that this CPU can run.
std::span<const MicroKernel> table();

/// "gemm_f32_6x16_avx2", "gemm_int4g_6x64_staged_avx512_vnni"
std::string name_of(const MicroKernel& kernel);

/// An estimate of the cycles of all threads together.
double cost_of(const MicroKernel& kernel, const Problem& problem, int threads);

struct Wishes {
  /// Multiply floats as bf16 if the instruction set can.
  bool fast_math = false;
  /// The name of the kernel to use, whatever the instruction set; or "".
  std::string_view kernel{};
};

/// The kernels that may be chosen, cheapest first. There is at least one, and all give the same
/// bits. Throws if a kernel is named that is not there or does not fit.
std::vector<const MicroKernel*> candidates(const Problem& problem, core::Isa isa, int threads,
                                           const Wishes& wishes);

}  // namespace atb::gemm
