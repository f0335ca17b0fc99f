#include "compiler/interpreter.h"

#include <algorithm>
#include <array>

#include "core/shapes.h"

namespace atb::compiler {
namespace {

using Kind = Stmt::Kind;

constexpr std::int64_t kSlotAlignment = 64;

}  // namespace

Interpreter::Interpreter(std::shared_ptr<const Routine> routine, const Sizes& sizes, core::Isa isa)
    : routine_(std::move(routine)), sizes_(sizes.values()) {
  std::vector<std::int64_t> bytes(routine_->slots.size());
  for (const Array& array : routine_->arrays) {
    shapes_.push_back(sizes.shape(static_cast<ArrayId>(shapes_.size())));
    if (array.slot < 0) continue;
    bytes[array.slot] =
        std::max(bytes[array.slot], core::checked_bytes(array.dtype, shapes_.back()));
  }
  for (std::size_t slot = 0; slot < bytes.size(); ++slot) {
    std::int64_t& total = routine_->slots[slot].per_group ? group_bytes_ : shared_bytes_;
    offsets_.push_back(total);
    total += core::round_up(bytes[slot], kSlotAlignment);
  }
  nodes_ = prepare(routine_->body, isa);
}

std::vector<Interpreter::Node> Interpreter::prepare(const Block& block, core::Isa isa) {
  std::vector<Node> nodes;
  nodes.reserve(block.size());
  for (const Stmt& stmt : block) {
    Node& node = nodes.emplace_back(Node{.stmt = &stmt, .body = prepare(stmt.body, isa)});
    if (stmt.kind != Kind::kCheck && stmt.value.expr.size() == 0) continue;
    const Instruction& instruction = node.instruction.emplace(*routine_, stmt, shapes_, isa);
    if (!stmt.ranges.empty() && slow_reason_.empty()) slow_reason_ = instruction.slow_reason();
  }
  return nodes;
}

void Interpreter::place(std::byte** arrays, std::byte* memory, bool per_group) const {
  for (const Array& array : routine_->arrays) {
    if (array.slot >= 0 && routine_->slots[array.slot].per_group == per_group) {
      *arrays = memory + offsets_[array.slot];
    }
    ++arrays;
  }
}

void Interpreter::run(std::byte** arrays, std::byte* shared, const core::Parallel& parallel) const {
  std::array<std::int64_t, kMaxVariables> values;
  std::ranges::copy(sizes_, values.begin());
  place(arrays, shared, false);
  run(nodes_, {values.data(), arrays}, parallel);
}

void Interpreter::run(const std::vector<Node>& nodes, const Frame& frame,
                      const core::Parallel& parallel) const {
  for (const Node& node : nodes) {
    const Stmt& stmt = *node.stmt;
    if (stmt.is_loop(LoopKind::kGroups)) {
      run_groups(node, frame, parallel);
    } else if (stmt.kind == Kind::kFor) {
      const Range& range = stmt.ranges[0];
      for (std::int64_t i = 0, count = range.count(frame.values); i < count; ++i) {
        frame.values[range.var] = range.begin.at(frame.values) + i * range.step;
        run(node.body, frame, parallel);
      }
    } else if (!node.instruction) {
      run(node.body, frame, parallel);
    } else if (stmt.kind == Kind::kLet) {
      frame.values[stmt.var] = node.instruction->evaluate(frame);
    } else if (stmt.kind == Kind::kIf) {
      if (node.instruction->evaluate(frame) != 0) run(node.body, frame, parallel);
    } else {
      node.instruction->run(frame);
    }
  }
}

void Interpreter::run_groups(const Node& loop, const Frame& frame,
                             const core::Parallel& parallel) const {
  const Range& range = loop.stmt->ranges[0];
  parallel.tasks(range.count(frame.values), [&](std::int64_t group, std::byte* scratch) {
    std::array<std::int64_t, kMaxVariables> values;
    std::array<std::byte*, kMaxArrays> arrays;
    std::copy_n(frame.values, sizes_.size(), values.begin());
    std::copy_n(frame.arrays, shapes_.size(), arrays.begin());
    place(arrays.data(), scratch, true);
    values[range.var] = range.begin.at(frame.values) + group * range.step;
    run(loop.body, {values.data(), arrays.data()}, {});
  });
}

}  // namespace atb::compiler
