// The tile interpreter: an expression as a list of calls to precompiled vector routines, run on
// pieces small enough that every intermediate stays in L1.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "atb/data_type.h"
#include "core/isa.h"
#include "expr/expr.h"
#include "kernels/convert.h"
#include "kernels/copy.h"
#include "kernels/elementwise.h"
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
  /// Any size will do. `out` may be the very memory of an input with adjacent elements of the same
  /// size. Allocates nothing, and uses at most 40 KiB of stack. Bit i of `continued` says that the
  /// next call will read what follows input i in memory, and asks for that to be fetched meanwhile;
  /// kOutputContinued says the same of `out`.
  void run(const kernels::ConstTile* inputs, kernels::Tile out, std::int64_t rows,
           std::int64_t cols, std::uint32_t continued = 0) const;

  static constexpr std::uint32_t kOutputContinued = 1U << kMaxInputs;

  /// Why a part of this program is not vectorised, for explain(); or "".
  std::string_view slow_reason() const { return slow_reason_; }

 private:
  class Compiler;

  /// Where a value lies: an input's index, kLiteral, kOutput, or a register after that.
  using Slot = std::uint8_t;
  static constexpr Slot kLiteral = kMaxInputs;
  static constexpr Slot kOutput = kLiteral + 1;
  static constexpr Slot kFirstRegister = kOutput + 1;
  /// Each node holds at most one register, each input may keep one, and a few are in passing.
  static constexpr std::size_t kMaxSlots = kFirstRegister + kMaxNodes + kMaxInputs + 4;
  static constexpr std::int64_t kRegisterFileBytes = std::int64_t{32} * 1024;

  /// One of the three kernels is set.
  struct Instruction {
    kernels::ElementwiseKernel compute = nullptr;
    kernels::ConvertKernel convert = nullptr;
    kernels::CopyKernel gather = nullptr;  ///< Reads an input whose elements are not adjacent.
    std::array<Slot, 3> args{};            ///< Those not needed repeat the first.
    Slot result = kOutput;
    std::uint8_t result_bytes = 0;  ///< Of one element.
    std::uint64_t literal = 0;      ///< Starts with the element that kLiteral stands for.
  };

  struct Frame;
  void run_tiles(const kernels::ConstTile* inputs, kernels::Tile out, std::int64_t rows,
                 std::int64_t cols, std::uint32_t continued) const;
  void run_instruction(const Instruction& instruction, Frame& frame) const;

  std::vector<Instruction> instructions_;
  std::uint32_t inputs_read_ = 0;                  ///< A bit for each.
  std::array<std::int64_t, kOutput> col_bytes_{};  ///< From one element of an input to the next.
  std::int64_t out_bytes_ = 0;                     ///< Of one element.
  std::int64_t register_bytes_ = 0;
  std::int64_t tile_size_ = 0;   ///< The most elements in a tile.
  std::int64_t tile_width_ = 0;  ///< The most columns in a tile, unless there is only one row.
  std::string_view slow_reason_;
};

}  // namespace atb::expr
