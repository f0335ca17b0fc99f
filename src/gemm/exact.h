// What a product of u8 or i8 needs beside its kernel: zero points, bias, requantising and limits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/isa.h"
#include "gemm/problem.h"
#include "kernels/gemm_rows.h"
#include "kernels/tile.h"

namespace atb::gemm {

/// The largest K at which no product of these types can overflow the sum: u32 if `is_unsigned`, or
/// else i32.
std::int64_t max_exact_depth(DataType a, bool a_has_zero, DataType b, bool b_has_zero,
                             bool is_unsigned);

/// True if the result is the kernel's sums plus a term for each column, as it is for the usual
/// weights: i8 without a zero point. The kernel then adds those as its bias, and nothing follows.
bool has_only_column_terms(const Problem& problem);
/// Writes them for a block. `b` is the whole packed matrix.
void write_column_terms(const Problem& problem, const Arguments& arguments, const Block& block,
                        const std::byte* b, std::uint32_t* terms);

struct ExactBlock {
  core::Isa isa;
  kernels::RowForm form;
  const std::byte* rows_of_a;  ///< The block's first. Null if K is 0, as is the next.
  const std::byte* b;          ///< The whole packed matrix.
  kernels::Tile sums;          ///< With room for a multiple of 16 columns.
  kernels::Tile to;            ///< It may be `sums`.
};

/// Turns the kernel's sums into the problem's result, short of any epilogue.
void finish_exact(const Problem& problem, const Arguments& arguments, const Block& block,
                  const ExactBlock& memory);

}  // namespace atb::gemm
