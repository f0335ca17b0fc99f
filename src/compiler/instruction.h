// One statement without a body, prepared for given sizes: it calls the precompiled vector routines
// and GEMM micro-kernels that the built-in operators use.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <vector>

#include "atb/dims.h"
#include "compiler/ir.h"
#include "expr/program.h"
#include "kernels/reduce.h"

namespace atb::compiler {

struct Frame {
  std::int64_t* values;      ///< Of each variable.
  std::byte* const* arrays;  ///< Where each array starts.
};

class Instruction {
 public:
  /// For a kLet, kIf, kStore or kCheck. `shapes` has each array's. It refers to the routine and the
  /// statement, which must last.
  Instruction(const Routine& routine, const Stmt& stmt, std::span<const Dims> shapes,
              core::Isa isa);

  /// The value of a kLet or kIf.
  std::int64_t evaluate(const Frame& frame) const;
  /// Does a kStore or kCheck. It allocates only to throw.
  void run(const Frame& frame) const;

  std::string_view slow_reason() const { return program_ ? program_->slow_reason() : ""; }

 private:
  /// An access as a position in its array, or as the integer that it is.
  struct Place {
    ArrayId array = kNoArray;
    Index offset{};
    std::int64_t bytes = 0;  ///< Of an element.
    /// In elements, for an iteration of each of the last three ranges.
    std::array<std::int64_t, 3> strides{};

    std::int64_t row_stride() const { return strides[1]; }
    std::int64_t col_stride() const { return strides[2]; }
  };
  struct Piece;
  using Counts = std::array<std::int64_t, 3>;

  Place place_of(const Access& access, std::span<const Dims> shapes) const;
  static std::byte* address(const Place& place, const Frame& frame);
  void check(const Frame& frame, const Counts& counts) const;
  void multiply(const Frame& frame, const Counts& counts) const;
  void store_piece(const Frame& frame, const Piece& piece) const;
  void fold(kernels::ConstTile terms, kernels::Tile to, const Piece& piece) const;

  const Routine& routine_;
  const Stmt& stmt_;
  core::Isa isa_;
  std::int64_t axis_size_ = 0;  ///< Of a kCheck.
  Place target_;
  std::vector<Place> operands_;
  std::optional<expr::Program> program_;  ///< None if a reduction reads its terms where they lie.
  bool direct_ = false;                   ///< It needs no buffer, so one call takes any size.
  std::int64_t counters_ = 0;             ///< How many operands are integers that vary.
  /// As Program::run takes it: the operands and the target that are too large for the caches.
  std::uint32_t streamed_ = 0;
  std::optional<expr::Program> merge_;  ///< Joins the results of a reduction to its target.
  kernels::ReduceKernel reduce_ = nullptr;
  kernels::IntegerReduceKernel reduce_integers_ = nullptr;
};

}  // namespace atb::compiler
