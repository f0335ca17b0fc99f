// The tile interpreter: an expression as a list of calls to precompiled vector routines, run on
// pieces small enough that every intermediate stays in L1.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "atb/data_type.h"
#include "core/isa.h"
#include "expr/expr.h"
#include "kernels/tile.h"

namespace atb::expr {

/// What a program knows of an input before it runs.
struct Operand {
  DataType dtype = DataType::kNone;
  std::int64_t col_stride = 1;  ///< In elements; 0 repeats a row's first element.
};

class Program {
 public:
  /// Quick enough for `setup`: it compiles nothing. Throws as result_type does.
  Program(const Expr& expr, std::span<const Operand> inputs, core::Isa isa);

  /// Computes rows × cols elements of the expression's type, adjacent within each row of `out`.
  /// Any size will do. `out` may be the very memory of an input with elements of the same size.
  /// Allocates nothing, and uses at most 40 KiB of stack.
  void run(const kernels::ConstTile* inputs, kernels::Tile out, std::int64_t rows,
           std::int64_t cols) const;

  /// Why a part of this program is not vectorised, for explain(); or "".
  std::string_view slow_reason() const;
};

}  // namespace atb::expr
