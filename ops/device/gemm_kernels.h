// The two kernels for a product, and the arguments that they share.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>

#include "expr/expr.h"
#include "ops/device/panels.h"

namespace atb::ops::device {

/// What a recording depends on. Its step has the integers m, n, k, matrices and batch0, batch1 and
/// so on, and the arrays a, b, bias, d and operand1, operand2 and so on. Each array has the strides
/// NAME_batch0, ..., and all but b have NAME_row and NAME_col.
struct ProductForm {
  Panels b;
  std::size_t batch_rank;
  /// As gemm::Problem has them.
  const expr::Expr& epilogue;
  bool gated;
};

std::string operand_name(std::size_t input);

/// The most rows for which `record_gemv` is the faster.
std::int64_t most_gemv_rows(const core::DeviceTraits& traits);

/// A group stages blocks of A and B in local memory, and its workers multiply tiles in registers.
void record_gemm(Form& k, const ProductForm& form);
/// A group multiplies one row by one panel, which it reads where it lies.
void record_gemv(Form& k, const ProductForm& form);

}  // namespace atb::ops::device
