#include "compiler/instruction.h"

#include <algorithm>

#include "compiler/names.h"
#include "core/fail.h"
#include "core/shapes.h"
#include "gemm/matrix_tile.h"

namespace atb::compiler {
namespace {

using expr::Op;
using kernels::ConstTile;
using kernels::Tile;
using Kind = Stmt::Kind;
__extension__ using Wide = __int128;

/// Elements in a buffer on the stack. A long reduction is cut at multiples of it.
constexpr std::int64_t kPieceSize = 2048;
/// The most lines of a reduction at once.
constexpr std::int64_t kPieceRows = 128;
constexpr std::int64_t kCachedSize = std::int64_t{1} << 20;

template <class Kernels>
auto kernel_for(Op combine, const Kernels& kernels) {
  return combine == Op::kAdd ? kernels.sum : combine == Op::kMax ? kernels.max : kernels.min;
}

}  // namespace

/// A part of a vector instruction's rows and columns.
struct Instruction::Piece {
  std::int64_t row;
  std::int64_t col;
  std::int64_t rows;
  std::int64_t cols;

  std::int64_t offset(const Place& place) const {
    return static_cast<std::int64_t>(Wide{row} * place.row_stride() +
                                     Wide{col} * place.col_stride());
  }
};

Instruction::Instruction(const Routine& routine, const Stmt& stmt, std::span<const Dims> shapes,
                         core::Isa isa)
    : routine_(routine), stmt_(stmt), isa_(isa) {
  if (stmt.kind == Kind::kCheck) {
    axis_size_ = shapes[stmt.target.array][stmt.axis];
    return;
  }
  if (stmt.kind == Kind::kStore) target_ = place_of(stmt.target, shapes);
  const bool joins = stmt.combine && !stmt.reduces() && !stmt.is_matrix();
  const Compute value =
      joins ? Compute::apply(*stmt.combine, Compute::of(stmt.target), stmt.value) : stmt.value;
  const auto is_streamed = [&](const Access& access, Array::Role role) {
    return access.array != kNoArray && routine.arrays[access.array].role == role &&
           core::element_count(shapes[access.array]) > kCachedSize;
  };
  std::vector<expr::Operand> operands;
  for (const Access& access : value.operands) {
    const Place& place = operands_.emplace_back(place_of(access, shapes));
    const bool counts = access.array == kNoArray && place.strides != Counts{};
    counters_ += counts ? 1 : 0;
    if (is_streamed(access, Array::Role::kInput) && operands.size() < expr::kMaxInputs) {
      streamed_ |= 1U << operands.size();
    }
    operands.push_back(
        {routine.type_of(access), counts || stmt.ranges.empty() ? 1 : place.col_stride()});
  }
  if (stmt.is_matrix()) return;

  if (stmt.reduces() && stmt.combine) {
    const DataType type = routine.type_of(stmt.target);
    if (type == DataType::kF32) {
      reduce_ = kernel_for(*stmt.combine, kernels::reduce_kernels(isa));
    } else {
      reduce_integers_ = kernel_for(*stmt.combine, kernels::integer_reduce_kernels(type));
    }
    merge_.emplace(expr::Expr::of(*stmt.combine), std::vector<expr::Operand>(2, {type}), isa);
    if (value.expr[value.expr.result()].op == Op::kInput && operands[0].col_stride == 1) return;
  } else {
    direct_ = counters_ == 0 && (stmt.ranges.empty() || target_.col_stride() == 1);
    if (direct_ && stmt.kind == Kind::kStore && is_streamed(stmt.target, Array::Role::kOutput)) {
      streamed_ |= expr::Program::kOutputContinued;
    }
  }
  program_.emplace(value.expr, operands, isa);
}

Instruction::Place Instruction::place_of(const Access& access, std::span<const Dims> shapes) const {
  Place place{.array = access.array, .bytes = core::element_bytes(routine_.type_of(access))};
  const Dims strides =
      access.array == kNoArray ? Dims{1} : core::contiguous_strides(shapes[access.array]);
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    place.offset = place.offset + access.at[axis] * strides[axis];
  }
  std::int64_t* stride = place.strides.end() - stmt_.ranges.size();
  for (const Range& range : stmt_.ranges) {
    *stride = (Index(place.offset.factor(range.var)) * range.step).constant();
    // No array is that long, so there is one iteration, or a check fails first.
    if (access.array != kNoArray &&
        (*stride > core::kMaxTensorBytes || *stride < -core::kMaxTensorBytes)) {
      *stride = 0;
    }
    ++stride;
  }
  return place;
}

std::byte* Instruction::address(const Place& place, const Frame& frame) {
  return frame.arrays[place.array] + place.offset.at(frame.values) * place.bytes;
}

std::int64_t Instruction::evaluate(const Frame& frame) const {
  std::array<ConstTile, expr::kMaxInputs> tiles;
  std::array<std::int64_t, expr::kMaxInputs> integers;
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Place& place = operands_[i];
    integers[i] = place.offset.at(frame.values);
    tiles[i] = {place.array == kNoArray ? reinterpret_cast<std::byte*>(&integers[i])
                                        : address(place, frame),
                0};
  }
  // A condition fills the first byte, which is all that matters to it.
  std::int64_t result = 0;
  program_->run(tiles.data(), {reinterpret_cast<std::byte*>(&result), 0}, 1, 1);
  return result;
}

void Instruction::run(const Frame& frame) const {
  Counts counts{1, 1, 1};
  std::int64_t* count = counts.end() - stmt_.ranges.size();
  for (const Range& range : stmt_.ranges) {
    *count = range.count(frame.values);
    if (*count++ == 0) return;
    frame.values[range.var] = range.begin.at(frame.values);
  }
  if (stmt_.kind == Kind::kCheck) return check(frame, counts);
  if (stmt_.is_matrix()) return multiply(frame, counts);

  const std::int64_t rows = counts[1];
  const std::int64_t cols = counts[2];
  if (direct_) return store_piece(frame, {0, 0, rows, cols});
  const std::int64_t room = kPieceSize / std::max<std::int64_t>(counters_, 1);
  const std::int64_t width = std::min(cols, room);
  const std::int64_t height = std::min(room / width, kPieceRows);
  for (std::int64_t row = 0; row < rows; row += height) {
    for (std::int64_t col = 0; col < cols; col += width) {
      store_piece(frame, {row, col, std::min(height, rows - row), std::min(width, cols - col)});
    }
  }
}

void Instruction::store_piece(const Frame& frame, const Piece& piece) const {
  std::array<ConstTile, expr::kMaxInputs> tiles;
  std::array<std::int64_t, kPieceSize + expr::kMaxInputs> integers;
  std::int64_t* next = integers.data();
  for (std::size_t i = 0; i < operands_.size(); ++i) {
    const Place& place = operands_[i];
    if (place.array != kNoArray) {
      tiles[i] = {address(place, frame) + piece.offset(place) * place.bytes,
                  place.row_stride() * place.bytes};
      continue;
    }
    const bool varies = place.strides != Counts{};
    const Wide first = place.offset.at(frame.values);
    tiles[i] = {reinterpret_cast<std::byte*>(next), varies ? piece.cols * place.bytes : 0};
    for (std::int64_t row = 0; row < (varies ? piece.rows : 1); ++row) {
      for (std::int64_t col = 0; col < (varies ? piece.cols : 1); ++col) {
        const Piece element{piece.row + row, piece.col + col, 1, 1};
        *next++ = static_cast<std::int64_t>(first + element.offset(place));
      }
    }
  }

  const Tile to{address(target_, frame) + piece.offset(target_) * target_.bytes,
                target_.row_stride() * target_.bytes};
  if (!program_) return fold(tiles[0], to, piece);
  if (!merge_ && (direct_ || target_.col_stride() == 1)) {
    return program_->run(tiles.data(), to, piece.rows, piece.cols, streamed_);
  }
  alignas(64) std::array<std::byte, kPieceSize * sizeof(std::int64_t)> buffer;
  const std::int64_t row_bytes = piece.cols * target_.bytes;
  program_->run(tiles.data(), {buffer.data(), row_bytes}, piece.rows, piece.cols, streamed_);
  if (merge_) return fold({buffer.data(), row_bytes}, to, piece);
  kernels::copy_kernel(isa_, static_cast<std::size_t>(target_.bytes))({
      .from = buffer.data(),
      .from_row_stride = piece.cols,
      .from_col_stride = 1,
      .to = to.data,
      .to_row_stride = target_.row_stride(),
      .to_col_stride = target_.col_stride(),
      .rows = piece.rows,
      .cols = piece.cols,
  });
}

void Instruction::fold(ConstTile terms, Tile to, const Piece& piece) const {
  alignas(64) std::array<std::byte, kPieceRows * sizeof(std::int64_t)> results;
  const kernels::Lines lines{
      .count = piece.rows, .length = piece.cols, .x_stride = terms.row_bytes / target_.bytes};
  if (reduce_ != nullptr) {
    reduce_(lines, reinterpret_cast<const float*>(terms.data),
            reinterpret_cast<float*>(results.data()), 1);
  } else {
    reduce_integers_(lines, terms.data, results.data());
  }
  const std::array<ConstTile, 2> both{{{to.data, to.row_bytes}, {results.data(), target_.bytes}}};
  const bool adjacent = to.row_bytes == target_.bytes;
  merge_->run(both.data(), to, adjacent ? 1 : piece.rows, adjacent ? piece.rows : 1);
}

void Instruction::multiply(const Frame& frame, const Counts& counts) const {
  const Place& a = operands_[0];
  const Place& b = operands_[1];
  gemm::multiply_tile({.struct_size = sizeof(AtbMatrixTile),
                       .rows = counts[0],
                       .cols = counts[2],
                       .depth = counts[1],
                       .a = reinterpret_cast<const float*>(address(a, frame)),
                       .a_row_stride = a.strides[0],
                       .b = reinterpret_cast<const float*>(address(b, frame)),
                       .b_row_stride = b.strides[1],
                       .b_col_stride = b.strides[2],
                       .c = reinterpret_cast<float*>(address(target_, frame)),
                       .c_row_stride = target_.strides[0]},
                      isa_);
}

void Instruction::check(const Frame& frame, const Counts& counts) const {
  const Index& at = stmt_.target.at[stmt_.axis];
  Wide least = at.at(frame.values);
  Wide greatest = least;
  const std::int64_t* count = counts.end() - stmt_.ranges.size();
  for (const Range& range : stmt_.ranges) {
    const Wide stride = (Index(at.factor(range.var)) * range.step).constant();
    (stride < 0 ? least : greatest) += stride * (*count++ - 1);
  }
  if (least >= 0 && greatest < axis_size_) return;
  const Wide outside = std::clamp<Wide>(least < 0 ? least : greatest, INT64_MIN, INT64_MAX);
  core::fail(ErrorCode::kOutOfRange, "index ", static_cast<std::int64_t>(outside),
             " is out of bounds for ",
             describe_axis(routine_.arrays[stmt_.target.array], stmt_.axis), ", whose size is ",
             axis_size_);
}

}  // namespace atb::compiler
