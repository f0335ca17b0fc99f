// Runs a Program. compile.cc makes one.
#include "expr/program.h"

#include <algorithm>
#include <bit>

#include "core/shapes.h"
#include "kernels/prefetch.h"

namespace atb::expr {
namespace {

using kernels::ConstTile;
using kernels::Tile;

/// With more elements than this, the operands are unlikely to be in a core's own caches.
constexpr std::int64_t kStreamingSize = std::int64_t{1} << 16;
using kernels::kLineBytes;

/// Most instructions touch only registers, so memory would stand idle while they run. This asks for
/// a slice of the next tile before each of them.
class Prefetcher {
 public:
  /// It stays `distance` elements ahead, and stops at `end`.
  void start(std::int64_t tile_size, std::int64_t instructions, std::int64_t distance,
             std::int64_t end) {
    distance_ = distance;
    end_ = end;
    slice_ = core::ceil_div(tile_size, instructions);
  }

  /// An operand whose elements follow one another from `data`, across rows too.
  void follow(const std::byte* data, std::int64_t element_bytes) {
    streams_[count_++] = {data, element_bytes};
  }

  /// For the tile that starts at element `first`. GCC drops a call to a function that
  /// only prefetches, as having no effect, unless it is inlined first.
  [[gnu::always_inline]] void fetch(std::int64_t first, std::int64_t instruction) const {
    const std::int64_t begin = first + distance_ + instruction * slice_;
    const std::int64_t end = std::min(begin + slice_, end_);
    for (const auto& [data, bytes] : std::span(streams_).first(count_)) {
      for (std::int64_t i = begin * bytes; i < end * bytes; i += kLineBytes) {
        kernels::prefetch<kernels::Cache::kL1>(reinterpret_cast<std::uintptr_t>(data) + i);
      }
    }
  }

 private:
  struct Stream {
    const std::byte* data;
    std::int64_t element_bytes;
  };
  std::int64_t distance_ = 0;
  std::int64_t end_ = 0;
  std::int64_t slice_ = 0;
  std::size_t count_ = 0;
  std::array<Stream, kMaxInputs + 1> streams_;
};

}  // namespace

/// The state of the tile being computed.
struct Program::Frame {
  // Two arrays, since a ConstTile that was just written by halves is slow to read whole.
  std::array<const std::byte*, kMaxSlots> data;
  std::array<std::int64_t, kMaxSlots> row_bytes;
  Tile out;
  std::int64_t rows;
  std::int64_t cols;
  bool starts_row;
  alignas(kLineBytes) std::array<std::byte, kRegisterFileBytes> registers;

  ConstTile at(Slot slot) const { return {data[slot], row_bytes[slot]}; }
};

inline void Program::run_instruction(const Instruction& instruction, Frame& frame) const {
  const auto [a, b, c] = instruction.args;
  // An input that is constant along its rows is still in its register from the tile before.
  if (instruction.gather != nullptr && !frame.starts_row && col_bytes_[a] == 0) return;

  frame.data[kLiteral] = reinterpret_cast<const std::byte*>(&instruction.literal);
  const std::array args{frame.at(a), frame.at(b), frame.at(c)};
  Tile to = frame.out;
  std::int64_t rows = frame.rows;
  if (instruction.result != kOutput) {
    // What is computed from repeated rows alone is a repeated row.
    const bool repeats = (args[0].row_bytes | args[1].row_bytes | args[2].row_bytes) == 0;
    if (repeats) rows = 1;
    to = {frame.registers.data() + (instruction.result - kFirstRegister) * register_bytes_,
          repeats ? 0 : frame.cols * instruction.result_bytes};
    frame.data[instruction.result] = to.data;
    frame.row_bytes[instruction.result] = to.row_bytes;
  }

  if (instruction.compute != nullptr) {
    instruction.compute(args.data(), to, rows, frame.cols);
  } else if (instruction.convert != nullptr) {
    instruction.convert(args[0], to, rows, frame.cols);
  } else {
    const int shift = std::countr_zero(instruction.result_bytes);
    instruction.gather({.from = args[0].data,
                        .from_row_stride = args[0].row_bytes >> shift,
                        .from_col_stride = col_bytes_[a] >> shift,
                        .to = to.data,
                        .to_row_stride = frame.cols,
                        .to_col_stride = 1,
                        .rows = rows,
                        .cols = frame.cols});
  }
}

void Program::run(const ConstTile* inputs, Tile out, std::int64_t rows, std::int64_t cols,
                  std::uint32_t continued) const {
  if (rows <= 0 || cols <= 0) return;
  if (instructions_.size() > 1 || continued != 0)
    return run_tiles(inputs, out, rows, cols, continued);
  // With no intermediate to keep in cache, one call does it all.
  const Instruction& only = instructions_.front();
  const auto [a, b, c] = only.args;
  if (only.convert != nullptr) return only.convert(inputs[a], out, rows, cols);
  const ConstTile literal{reinterpret_cast<const std::byte*>(&only.literal), 0};
  const std::array args{inputs[a], b == kLiteral ? literal : inputs[b], inputs[c]};
  only.compute(args.data(), out, rows, cols);
}

void Program::run_tiles(const ConstTile* inputs, Tile out, std::int64_t rows, std::int64_t cols,
                        std::uint32_t continued) const {
  Frame frame;
  frame.row_bytes[kLiteral] = 0;
  const std::int64_t width = std::min(cols, rows == 1 ? tile_size_ : tile_width_);
  const std::int64_t height = rows * width <= tile_size_ ? rows : tile_size_ / width;

  Prefetcher prefetcher;
  const std::int64_t size = rows * cols;
  const bool streams = size > kStreamingSize;
  if ((streams || continued != 0) && (height == 1 || width == cols)) {
    prefetcher.start(height * width, std::ssize(instructions_), streams ? height * width : size,
                     streams ? size : 2 * size);
    const auto follow = [&](const std::byte* data, std::int64_t row_bytes, std::int64_t col_bytes) {
      if (col_bytes > 0 && col_bytes < kLineBytes && (rows == 1 || row_bytes == cols * col_bytes)) {
        prefetcher.follow(data, col_bytes);
      }
    };
    for (std::size_t i = 0; i < kMaxInputs; ++i) {
      if (((streams ? inputs_read_ : continued) >> i & 1U) != 0)
        follow(inputs[i].data, inputs[i].row_bytes, col_bytes_[i]);
    }
    if (streams || (continued & kOutputContinued) != 0) {
      follow(out.data, out.row_bytes, out_bytes_);
    }
  }

  // A long row starts with a short tile, after which no vector straddles two cache lines of `out`.
  std::int64_t head = 0;
  if (rows == 1 && cols > kStreamingSize) {
    head = static_cast<std::int64_t>(-reinterpret_cast<std::uintptr_t>(out.data) % kLineBytes) /
           out_bytes_;
  }

  for (std::int64_t row = 0; row < rows; row += height) {
    for (std::int64_t col = 0; col < cols; col += frame.cols) {
      for (std::uint32_t rest = inputs_read_; rest != 0; rest &= rest - 1) {
        const int i = std::countr_zero(rest);
        frame.data[i] = inputs[i].data + row * inputs[i].row_bytes + col * col_bytes_[i];
        frame.row_bytes[i] = inputs[i].row_bytes;
      }
      frame.out = {out.data + row * out.row_bytes + col * out_bytes_, out.row_bytes};
      frame.rows = std::min(height, rows - row);
      frame.cols = std::min(width, (col < head ? head : cols) - col);
      frame.starts_row = col <= head;
      std::int64_t done = 0;
      for (const Instruction& instruction : instructions_) {
        prefetcher.fetch(row * cols + col, done++);
        run_instruction(instruction, frame);
      }
    }
  }
}

}  // namespace atb::expr
