// Turns an expression into a Program's instructions, in one pass over its nodes.
//
// A value has a type, and is held in a type that may differ: f16, bf16 and bool compute as f32.
// It stays as it is held until something needs it otherwise, and a conversion is an instruction
// like any other.
#include <algorithm>
#include <limits>
#include <optional>

#include "core/fail.h"
#include "core/shapes.h"
#include "core/types.h"
#include "expr/op_table.h"
#include "expr/program.h"

namespace atb::expr {
namespace {

// Large enough to hide the calls, and small enough that memory is not left idle for long.
constexpr std::int64_t kTileSize = 512;
// A transposed input is read a cache line at a time only if the tile has this many rows.
constexpr std::int64_t kTransposedRows = 16;
// So that a row of a full tile is a whole number of vectors.
constexpr std::int64_t kTileMultiple = 16;

}  // namespace

class Program::Compiler {
 public:
  Compiler(Program& program, const Expr& expr, std::span<const Operand> inputs, core::Isa isa)
      : program_(program), nodes_(expr.nodes()), inputs_(inputs), isa_(isa) {
    if (nodes_.size() > kMaxNodes || inputs.size() > kMaxInputs) {
      core::fail(ErrorCode::kLimitExceeded, "an expression has ", nodes_.size(), " nodes and ",
                 inputs.size(), " inputs, but the most are ", kMaxNodes, " and ", kMaxInputs);
    }
    for (const Node& node : nodes_) {
      if (is_elementwise(node.op)) continue;
      core::fail(ErrorCode::kInternal, to_string(node.op), " is not elementwise");
    }
    std::array<DataType, kMaxInputs> input_types{};
    std::ranges::transform(inputs, input_types.begin(), &Operand::dtype);
    infer_types(expr, input_types, types_);
  }

  void compile() {
    const auto result = static_cast<Id>(nodes_.size() - 1);
    uses_[result] = 1;
    for (Id id = result; id >= 0; --id) {
      if (uses_[id] == 0) continue;
      for (const Id arg : args_of(nodes_[id])) ++uses_[arg];
    }
    program_.instructions_.reserve(nodes_.size() + 1);
    for (Id id = 0; id <= result; ++id) {
      if (uses_[id] == 0 || types_[id] == DataType::kNone) continue;
      values_[id] = evaluate(id);
      for (const Id arg : args_of(nodes_[id])) {
        if (--uses_[arg] == 0) release(values_[arg]);
      }
    }
    store(values_[result], types_[result]);
    choose_tiles();
  }

 private:
  struct Held {
    Slot slot = 0;
    DataType type = DataType::kNone;
    /// A constant, or an input with one element in each row, that is not yet spread along the row.
    bool is_scalar = false;
    std::uint64_t literal = 0;
  };

  /// The caller owns one share of the result.
  Held evaluate(Id id) {
    const Node& node = nodes_[id];
    switch (node.op) {
      case Op::kInput:
        return read_input(static_cast<Slot>(node.input));
      case Op::kConstant:
        return constant(node.value, types_[id]);
      case Op::kNarrow:
        if (!core::is_float(types_[id])) return share(values_[node.args[0]]);
        [[fallthrough]];
      case Op::kCast:
        return held_as(values_[node.args[0]], types_[id]);
      case Op::kLike:
      case Op::kBroadcast:
        return share(values_[node.args[0]]);
      case Op::kClip:
        return clip(node);
      default:
        return apply(node);
    }
  }

  Held read_input(Slot index) {
    const Operand& input = inputs_[index];
    program_.inputs_read_ |= 1U << index;
    program_.col_bytes_[index] = input.col_stride * core::element_bytes(input.dtype);
    const Held value{index, input.dtype, input.col_stride == 0};
    if (input.col_stride == 1 || value.is_scalar) return value;
    transposed_ = true;
    return gather(value, free_register());
  }

  Held gather(Held input, Slot result) {
    return emit({.gather = kernels::copy_kernel(isa_, size_of(input.type)),
                 .args = {input.slot, input.slot, input.slot},
                 .literal = input.literal},
                input.type, result);
  }

  Held constant(double value, DataType type) const {
    Held held{kLiteral, core::is_float(type) ? DataType::kF32 : type, true};
    kernels::convert_kernel(isa_, DataType::kF64, held.type)(
        {reinterpret_cast<const std::byte*>(&value), 0},
        {reinterpret_cast<std::byte*>(&held.literal), 0}, 1, 1);
    return held;
  }

  /// The value with all its elements. The caller gets no share of it.
  Held spread(Held value) {
    if (!value.is_scalar) return value;
    for (const Instruction& earlier : program_.instructions_) {
      if (earlier.gather != nullptr && earlier.args[0] == value.slot &&
          earlier.result_bytes == size_of(value.type) && earlier.literal == value.literal) {
        return {earlier.result, value.type};
      }
    }
    // This is filled once for a whole row of tiles, so nothing else may ever use its register.
    return gather(value, end_++);
  }

  Held apply(const Node& node) {
    const std::span<const Id> args = args_of(node);
    const DataType type = computing_type(args.back());
    if (const std::optional<Held> result = apply_with_scalar(node)) return *result;
    const DataType truth = type == DataType::kF32 ? type : DataType::kBool;
    std::array<Slot, 3> slots{};
    for (std::size_t i = 0; i < args.size(); ++i) {
      slots[i] = slot_as(args[i], node.op == Op::kWhere && i == 0 ? truth : type);
    }
    std::fill(slots.begin() + args.size(), slots.end(), slots[0]);
    return compute(node.op, type, slots, info_of(node.op).gives_bool ? truth : type);
  }

  /// Spreading a scalar would take as long as the arithmetic does.
  std::optional<Held> apply_with_scalar(const Node& node) {
    const auto kernel = info_of(node.op).with_scalar;
    if (kernel == nullptr) return {};
    const auto fits = [&](Id id) {
      return values_[id].is_scalar && values_[id].type == DataType::kF32;
    };
    Id first = node.args[0];
    Id second = node.args[1];
    if (!fits(second) && (node.op == Op::kAdd || node.op == Op::kMul)) std::swap(first, second);
    if (!fits(second)) return {};
    const Held scalar = values_[second];
    const Slot slot = slot_as(first, DataType::kF32);
    return emit({.compute = kernels::float_kernels(isa_).*kernel,
                 .args = {slot, scalar.slot, slot},
                 .literal = scalar.literal},
                DataType::kF32, free_register());
  }

  Held clip(const Node& node) {
    const DataType type = computing_type(node.args[0]);
    Held value = share({slot_as(node.args[0], type), type});
    for (const auto& [op, bound] : {std::pair{Op::kMax, node.args[1]}, {Op::kMin, node.args[2]}}) {
      if (types_[bound] == DataType::kNone) continue;
      const Held bounded = compute(op, type, {value.slot, slot_as(bound, type), value.slot}, type);
      release(std::exchange(value, bounded));
    }
    return value;
  }

  DataType computing_type(Id id) const {
    return core::is_integer(types_[id]) ? types_[id] : DataType::kF32;
  }

  Held compute(Op op, DataType type, const std::array<Slot, 3>& args, DataType result) {
    const bool floats = type == DataType::kF32;
    if (!floats) {
      program_.slow_reason_ = "integers are computed by plain loops";
    } else if (op == Op::kFloorDiv || op == Op::kMod || op == Op::kPow) {
      program_.slow_reason_ = "floor_div, mod and pow call the C library for each element";
    }
    const auto& table = floats ? kernels::float_kernels(isa_) : kernels::integer_kernels(type);
    return emit({.compute = table.*info_of(op).kernel, .args = args}, result, free_register());
  }

  /// Has a node's value held as `type` from now on, which must not change it.
  Slot slot_as(Id id, DataType type) {
    release(std::exchange(values_[id], held_as(values_[id], type)));
    return values_[id].slot;
  }

  Held held_as(Held value, DataType type) {
    value = spread(value);
    return value.type == type ? share(value) : convert(value, type, free_register());
  }

  Held convert(Held value, DataType type, Slot result) {
    if (!kernels::conversion_is_vectorised(value.type, type)) {
      program_.slow_reason_ = "integers and f64 are converted by plain loops";
    }
    return emit({.convert = kernels::convert_kernel(isa_, value.type, type),
                 .args = {value.slot, value.slot, value.slot}},
                type, result);
  }

  void store(Held value, DataType type) {
    value = spread(value);
    // Since only what the result needs was evaluated, a computed result came last.
    auto& instructions = program_.instructions_;
    if (value.type == type && value.slot >= kFirstRegister &&
        instructions.back().result == value.slot && instructions.back().gather == nullptr) {
      instructions.back().result = kOutput;
    } else {
      convert(value, type, kOutput);
    }
    program_.out_bytes_ = core::element_bytes(type);
  }

  Held emit(Instruction instruction, DataType type, Slot result) {
    instruction.result = result;
    instruction.result_bytes = static_cast<std::uint8_t>(size_of(type));
    program_.instructions_.push_back(instruction);
    return share({result, type});
  }

  // Arguments are released only after their result has a register. Computing in place would go
  // wrong for an argument that is narrower than the result, or is one row repeated.
  Slot free_register() {
    for (Slot slot = kFirstRegister; slot < end_; ++slot) {
      if (shares_[slot] == 0) return slot;
    }
    return end_++;
  }

  Held share(Held value) {
    ++shares_[value.slot];
    return value;
  }
  void release(Held value) { --shares_[value.slot]; }

  void choose_tiles() {
    std::int64_t widest = 1;
    for (const Instruction& instruction : program_.instructions_) {
      widest = std::max<std::int64_t>(widest, instruction.result_bytes);
    }
    const std::int64_t fits = kRegisterFileBytes / (std::max(end_ - kFirstRegister, 1) * widest);
    const std::int64_t size = std::min(kTileSize, fits / kTileMultiple * kTileMultiple);
    program_.register_bytes_ = size * widest;
    program_.tile_size_ = size;
    program_.tile_width_ = transposed_ ? std::max(size / kTransposedRows, kTileMultiple) : size;
  }

  static_assert(kMaxSlots <= std::numeric_limits<Slot>::max());
  static_assert(kMaxSlots * kTileMultiple * sizeof(double) <= kRegisterFileBytes);

  Program& program_;
  std::span<const Node> nodes_;
  std::span<const Operand> inputs_;
  core::Isa isa_;

  std::array<DataType, kMaxNodes> types_{};
  std::array<std::int16_t, kMaxNodes> uses_{};  ///< By nodes not yet evaluated.
  std::array<Held, kMaxNodes> values_{};
  std::array<std::int16_t, kMaxSlots> shares_{};  ///< How many values lie in each slot.
  Slot end_ = kFirstRegister;
  bool transposed_ = false;
};

Program::Program(const Expr& expr, std::span<const Operand> inputs, core::Isa isa) {
  Compiler(*this, expr, inputs, isa).compile();
}

}  // namespace atb::expr
