// Runs a Program. compile.cc makes one.
#include "expr/program.h"

#include <algorithm>
#include <bit>

namespace atb::expr {

using kernels::ConstTile;
using kernels::Tile;

inline void Program::run_tile(ConstTile* slots, std::byte* registers, Tile out, std::int64_t rows,
                              std::int64_t cols, bool starts_row) const {
  for (const Instruction& instruction : instructions_) {
    const std::array args{slots[instruction.args[0]], slots[instruction.args[1]],
                          slots[instruction.args[2]]};
    // An input that is constant along its rows is still in its register from the tile before.
    if (instruction.gather != nullptr && !starts_row && col_bytes_[instruction.args[0]] == 0) {
      continue;
    }
    const std::int64_t bytes = instruction.result_bytes;
    Tile to = out;
    std::int64_t count = rows;
    if (instruction.result != kOutput) {
      // What is computed from repeated rows alone is a repeated row.
      const bool repeats = (args[0].row_bytes | args[1].row_bytes | args[2].row_bytes) == 0;
      if (repeats) count = 1;
      to = {registers + (instruction.result - kFirstRegister) * register_bytes_,
            repeats ? 0 : cols * bytes};
      slots[instruction.result] = {to.data, to.row_bytes};
    }
    if (instruction.compute != nullptr) {
      instruction.compute(args.data(), to, count, cols);
    } else if (instruction.convert != nullptr) {
      instruction.convert(args[0], to, count, cols);
    } else {
      const int shift = std::countr_zero(instruction.result_bytes);
      instruction.gather({.from = args[0].data,
                          .from_row_stride = args[0].row_bytes >> shift,
                          .from_col_stride = col_bytes_[instruction.args[0]] >> shift,
                          .to = to.data,
                          .to_row_stride = cols,
                          .to_col_stride = 1,
                          .rows = count,
                          .cols = cols});
    }
  }
}

void Program::run(const ConstTile* inputs, Tile out, std::int64_t rows, std::int64_t cols) const {
  if (rows <= 0 || cols <= 0) return;
  alignas(64) std::array<std::byte, kRegisterFileBytes> registers;
  std::array<ConstTile, kMaxSlots> slots;

  const std::int64_t width = std::min(cols, rows == 1 ? tile_size_ : tile_width_);
  const std::int64_t height = rows * width <= tile_size_ ? rows : tile_size_ / width;
  for (std::int64_t row = 0; row < rows; row += height) {
    for (std::int64_t col = 0; col < cols; col += width) {
      for (std::uint32_t rest = inputs_read_; rest != 0; rest &= rest - 1) {
        const int i = std::countr_zero(rest);
        slots[i] = {inputs[i].data + row * inputs[i].row_bytes + col * col_bytes_[i],
                    inputs[i].row_bytes};
      }
      run_tile(slots.data(), registers.data(),
               {out.data + row * out.row_bytes + col * out_bytes_, out.row_bytes},
               std::min(height, rows - row), std::min(width, cols - col), col == 0);
    }
  }
}

}  // namespace atb::expr
