// Runs a routine with no compiler. Groups are spread over threads, and a group's workers and copies
// run in order on its own, so a barrier has nothing to wait for.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "compiler/instruction.h"
#include "compiler/signature.h"
#include "core/parallel.h"

namespace atb::compiler {

class Interpreter {
 public:
  struct Node {
    const Stmt* stmt;
    std::optional<Instruction> instruction{};
    std::vector<Node> body{};
  };

  /// The routine has been through the passes, and `sizes` are of it.
  Interpreter(std::shared_ptr<const Routine> routine, const Sizes& sizes, core::Isa isa);

  /// For local arrays: the memory for those outside any group, and for each thread's.
  std::int64_t shared_bytes() const { return shared_bytes_; }
  std::int64_t group_bytes() const { return group_bytes_; }
  std::string_view slow_reason() const { return slow_reason_; }

  /// `arrays` has the address of each that is not local, and receives the others'. `parallel` has
  /// group_bytes() of scratch.
  void run(std::byte** arrays, std::byte* shared, const core::Parallel& parallel) const;

  // For the checker, which runs the same nodes in another order:

  const Routine& routine() const { return *routine_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<std::int64_t>& sizes() const { return sizes_; }
  const Dims& shape(ArrayId id) const { return shapes_[id]; }
  /// Sets the addresses of the local arrays that are in groups, or of those that are not.
  void place(std::byte** arrays, std::byte* memory, bool per_group) const;

 private:
  std::vector<Node> prepare(const Block& block, core::Isa isa);
  void run(const std::vector<Node>& nodes, const Frame& frame,
           const core::Parallel& parallel) const;
  void run_groups(const Node& loop, const Frame& frame, const core::Parallel& parallel) const;

  std::shared_ptr<const Routine> routine_;
  std::vector<std::int64_t> sizes_;
  std::vector<Dims> shapes_;
  std::vector<std::int64_t> offsets_;  ///< Of each slot.
  std::int64_t shared_bytes_ = 0;
  std::int64_t group_bytes_ = 0;
  std::vector<Node> nodes_;
  std::string_view slow_reason_;
};

}  // namespace atb::compiler
