// D = epilogue(A·B + bias), in f32: the one loop nest around the micro-kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "atb/tensor.h"
#include "core/isa.h"
#include "core/parallel.h"
#include "expr/program.h"
#include "kernels/convert.h"
#include "kernels/copy.h"
#include "kernels/gemm.h"

namespace atb::gemm {

/// How a batch of matrices lies in memory. Strides count elements.
struct Matrices {
  DataType dtype = DataType::kF32;
  Dims batch_strides{};
  std::int64_t row_stride = 0;
  std::int64_t col_stride = 1;
};

struct Problem {
  Dims batch{};
  std::int64_t m = 0;
  std::int64_t n = 0;
  std::int64_t k = 0;
  Matrices a{};  ///< [m, k] of f32, with adjacent columns.
  Matrices b{};  ///< [k, n] of any float type.
  Layout b_layout = Layout::kStrided;
  DataType d_type = DataType::kF32;  ///< D is contiguous.
  /// Applied to each block while it is in cache: input 0 is the f32 sum, and input i + 1 is
  /// operands[i], [m, n]. With one, D may be the memory of an operand. Without, D is f32.
  const expr::Expr* epilogue = nullptr;
  std::vector<Matrices> operands{};
};

struct Arguments {
  const float* a;
  const std::byte* b;
  const float* bias;  ///< [n], or null.
  const std::byte* const* operands;
  std::byte* d;
};

/// A problem with its kernel and block sizes chosen.
class Gemm {
 public:
  Gemm(Problem problem, core::Isa isa, int threads);

  /// "gemm_f32_6x16_avx2"
  std::string kernel_name() const;
  /// True if each run copies B into f32 panels, block by block.
  bool stages_b() const;
  std::string_view slow_reason() const { return epilogue_ ? epilogue_->slow_reason() : ""; }
  /// For each thread.
  std::size_t scratch_bytes() const;

  void run(const Arguments& arguments, const core::Parallel& parallel) const;

 private:
  struct Block;

  void choose_blocks(int threads);
  Block block_at(std::int64_t task) const;
  std::int64_t d_offset(const Block& block) const;
  void stage(const std::byte* b, const Block& block, std::int64_t first, std::int64_t depth,
             float* panels) const;
  void multiply(const Arguments& arguments, const Block& block, float* sums, std::int64_t stride,
                float* panels) const;
  void finish(const Arguments& arguments, const Block& block, const float* sums) const;

  Problem problem_;
  core::Isa isa_;
  const kernels::GemmKernels* kernels_;
  kernels::CopyKernel copy_b_;
  kernels::ConvertKernel widen_b_;
  std::optional<expr::Program> epilogue_;

  std::int64_t block_rows_ = 0;  ///< At most.
  std::int64_t block_cols_ = 0;
  std::int64_t block_depth_ = 0;
  std::int64_t row_blocks_ = 0;
  std::int64_t col_blocks_ = 0;
};

}  // namespace atb::gemm
