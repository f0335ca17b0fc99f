// What a Plan holds: a flat list of steps over one workspace, and the pack that it is for.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/isa.h"
#include "core/shapes.h"
#include "runtime/builder.h"
#include "runtime/step.h"

namespace atb::runtime {

class Operator;

struct PlannedStep {
  Step step;
  Origin origin;
  /// Where its reads, and then its writes, start in PlanData::addresses.
  std::size_t first_address = 0;
  /// Of its scratch in the workspace; −1 if it has none or that lies on the stack.
  std::int64_t scratch_offset = -1;
  /// The read whose memory it overwrites.
  std::optional<std::size_t> overwrites{};
};

/// One tensor of the pack that a plan is for.
struct PackSlot {
  Value value;
  core::ByteRange range{};
  bool written = false;
  /// The first and last step that touch it; for one that none does, first > last.
  std::int32_t first_step = 0;
  std::int32_t last_step = -1;
  /// Of an input that decides shapes.
  std::optional<std::vector<std::byte>> elements{};
  /// Of an output that is an updated input.
  std::optional<std::size_t> same_as_input{};
  /// Of an output: the inputs that its first step may overwrite element for element.
  std::vector<std::size_t> may_overwrite{};
};

struct PlanData {
  /// Keeps alive the names, notes and constants that the rest refers to.
  std::shared_ptr<const Operator> op;
  core::Isa isa = core::Isa::kPortable;
  int threads = 1;

  std::vector<PackSlot> inputs;
  std::vector<PackSlot> outputs;
  std::vector<PlannedStep> steps;
  std::vector<Address> addresses;
  /// The owners of what Builder::computed was given.
  std::vector<std::shared_ptr<const void>> computed;

  std::int64_t workspace_bytes = 0;
  std::int64_t lower_bound_bytes = 0;
  std::int64_t unshared_bytes = 0;

  std::vector<std::span<const std::string>> borrowed_notes;
  std::vector<std::string> notes;
};

}  // namespace atb::runtime
