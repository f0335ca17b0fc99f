#include "runtime/builder.h"

#include <algorithm>
#include <vector>

#include "core/fail.h"
#include "runtime/copy_steps.h"
#include "runtime/memory_planner.h"
#include "runtime/plan_data.h"

namespace atb::runtime {
namespace {

using Base = Address::Base;

constexpr auto kAlignment = static_cast<std::int64_t>(Buffer::kAlignment);
// Far past any machine, and low enough that sums of sizes cannot overflow.
constexpr std::int64_t kMaxTotalBytes = std::int64_t{1} << 62;

/// The memory that a tensor and its views lie in.
struct Storage {
  Address address;
  std::int64_t bytes = 0;
  std::int32_t first_step = 0;
  std::int32_t last_step = -1;
  std::size_t block = 0;  ///< If it is in the workspace.

  bool is_touched() const { return last_step >= 0; }
  bool is_temporary() const { return address.base == Base::kWorkspace; }
};

/// True if the value is all of its storage, in order.
bool fills(const Value& value, const Storage& storage) {
  return value.offset_bytes == 0 && value.is_contiguous() &&
         value.size() * core::element_bytes(value.dtype) == storage.bytes;
}

}  // namespace

struct Builder::State {
  std::vector<Storage> storages;
  std::vector<PlannedStep> steps;
  std::vector<std::span<const std::string>> borrowed_notes;
  std::vector<std::string> notes;
  std::vector<std::shared_ptr<const void>> computed;
  Origin origin;
  bool reuse = true;
  std::int64_t total_bytes = 0;

  Storage& storage_of(const Value& value) {
    return storages[static_cast<std::size_t>(value.storage)];
  }

  Value place(Value value, const Address& address) {
    if (!value.present()) return value;
    value.storage = static_cast<std::int32_t>(storages.size());
    storages.push_back({address, core::checked_bytes(value.dtype, value.shape, value.layout)});
    return value;
  }

  Block new_block(std::int64_t bytes, std::int32_t first_step, std::int32_t last_step) {
    bytes = core::round_up(bytes, kAlignment);
    total_bytes += bytes;
    if (total_bytes > kMaxTotalBytes) {
      core::fail(ErrorCode::kLimitExceeded, "the intermediate tensors add up to over 2^62 bytes");
    }
    return {bytes, first_step, last_step};
  }

  /// True if the first write of step `index` may take the memory of its read `i`.
  bool can_overwrite(std::int32_t index, std::size_t i) {
    const Step& step = steps[static_cast<std::size_t>(index)].step;
    const auto allowed = [&](std::size_t read) {
      return read < 32 && (step.in_place >> read & 1U);
    };
    if (!allowed(i) || !step.reads[i].present()) return false;
    const Value& written = step.writes[0];
    const Storage& from = storage_of(step.reads[i]);
    const Storage& to = storage_of(written);
    if (from.last_step != index || to.first_step != index || from.bytes != to.bytes ||
        !fills(written, to)) {
      return false;
    }
    for (std::size_t other = 0; other < step.reads.size(); ++other) {
      const Value& read = step.reads[other];
      if (read.storage != step.reads[i].storage) continue;
      if (!allowed(other) || !fills(read, from) || read.size() != written.size()) return false;
    }
    return true;
  }

  /// Gives each temporary a block, which it shares with any that it overwrites.
  std::vector<Block> make_blocks(PlanData& plan) {
    std::vector<Block> blocks;
    std::vector<bool> has_block(storages.size());
    for (std::size_t index = 0; index < steps.size(); ++index) {
      PlannedStep& planned = steps[index];
      const Step& step = planned.step;
      Storage& to = storage_of(step.writes[0]);
      for (std::size_t i = 0; i < step.reads.size() && !planned.overwrites; ++i) {
        if (!can_overwrite(static_cast<std::int32_t>(index), i)) continue;
        const Storage& from = storage_of(step.reads[i]);
        if (to.address.base == Base::kOutput && from.address.base == Base::kInput) {
          plan.outputs[to.address.index].may_overwrite.push_back(from.address.index);
        } else if (reuse && to.is_temporary() && from.is_temporary() &&
                   has_block[static_cast<std::size_t>(step.reads[i].storage)]) {
          planned.overwrites = i;
          to.block = from.block;
          blocks[to.block].last_step = new_block(to.bytes, 0, to.last_step).last_step;
          has_block[static_cast<std::size_t>(step.writes[0].storage)] = true;
        }
      }
      for (const Value& written : step.writes) {
        Storage& storage = storage_of(written);
        if (!storage.is_temporary() || has_block[static_cast<std::size_t>(written.storage)])
          continue;
        has_block[static_cast<std::size_t>(written.storage)] = true;
        storage.block = blocks.size();
        blocks.push_back(new_block(storage.bytes, storage.first_step, storage.last_step));
      }
    }
    for (std::size_t i = 0; i < storages.size(); ++i) {
      // Never written, so it is empty.
      if (storages[i].is_temporary() && !has_block[i]) storages[i].address = {};
    }
    return blocks;
  }

  void plan_workspace(PlanData& plan) {
    std::vector<Block> blocks = make_blocks(plan);
    plan.lower_bound_bytes = peak_bytes(blocks);
    std::vector<PlannedStep*> with_scratch;
    for (std::size_t index = 0; index < steps.size(); ++index) {
      const auto bytes = static_cast<std::int64_t>(steps[index].step.scratch_bytes);
      if (steps[index].step.scratch_bytes <= core::kStackScratchBytes) continue;
      const auto when = static_cast<std::int32_t>(index);
      blocks.push_back(new_block(bytes * plan.threads, when, when));
      with_scratch.push_back(&steps[index]);
    }
    if (!reuse) {
      for (Block& block : blocks) block = {block.bytes, 0, 0};
    }
    plan.workspace_bytes = place_blocks(blocks);
    plan.unshared_bytes = total_bytes;
    for (Storage& storage : storages) {
      if (storage.is_temporary()) storage.address.offset = blocks[storage.block].offset;
    }
    for (std::size_t i = 0; i < with_scratch.size(); ++i) {
      with_scratch[i]->scratch_offset = blocks[blocks.size() - with_scratch.size() + i].offset;
    }
  }

  Address address_of(const Value& value) {
    if (!value.present()) return {};
    Address address = storage_of(value).address;
    if (address.base != Base::kFixed) {
      address.offset += value.offset_bytes;
    } else if (address.fixed != nullptr) {
      address.fixed += value.offset_bytes;
    }
    return address;
  }
};

Builder::Builder(core::Isa isa, int threads)
    : isa_(isa), threads_(threads), state_(std::make_unique<State>()) {}

Builder::~Builder() = default;

std::string Builder::kernel_name(std::string_view family) const {
  return std::string(family).append("_").append(core::to_string(core::base_of(isa_)));
}

Value Builder::temporary(DataType dtype, const Dims& shape, std::string_view name) {
  core::checked_bytes(dtype, shape);
  return state_->place(value_of(TensorDesc{dtype, shape}, name), {.base = Base::kWorkspace});
}

Value Builder::constant(const Tensor& tensor, std::string_view name) {
  Value value = value_of(tensor, name);
  value.known = tensor.data();
  return state_->place(value, {.fixed = static_cast<std::byte*>(tensor.data())});
}

Value Builder::computed(const Tensor& tensor, std::string_view name) {
  state_->computed.push_back(tensor.owner());
  return constant(tensor, name);
}

void Builder::add(Step step) {
  if (std::all_of(step.writes.begin(), step.writes.end(),
                  [](const Value& value) { return value.size() == 0; })) {
    return;
  }
  const auto index = static_cast<std::int32_t>(state_->steps.size());
  for (const auto* values : {&step.reads, &step.writes}) {
    for (const Value& value : *values) {
      if (!value.present()) continue;
      Storage& storage = state_->storage_of(value);
      if (!storage.is_touched()) storage.first_step = index;
      storage.last_step = index;
    }
  }
  step.scratch_bytes = static_cast<std::size_t>(
      core::round_up(static_cast<std::int64_t>(step.scratch_bytes), kAlignment));
  state_->steps.push_back({std::move(step), state_->origin});
}

void Builder::note(std::string_view text) {
  state_->notes.push_back(core::cat(core::escape(state_->origin.covers), ": ", text));
}

void Builder::add_notes(std::span<const std::string> lines) {
  state_->borrowed_notes.push_back(lines);
}

void Builder::set_origin(const Origin& origin) { state_->origin = origin; }

void Builder::disable_reuse() { state_->reuse = false; }

Value Builder::input(std::size_t index, Value value) {
  return state_->place(value, {.base = Base::kInput, .index = static_cast<std::uint32_t>(index)});
}

void Builder::output(std::size_t index, const Value& result, Value target) {
  if (result.size() == 0) return;
  const Address address{.base = Base::kOutput, .index = static_cast<std::uint32_t>(index)};
  Storage& storage = state_->storage_of(result);
  std::string_view reason;
  if (storage.address.base == Base::kOutput) {
    reason = "it lies in another output";
  } else if (!storage.is_temporary()) {
    reason = "an output needs memory of its own";
  } else if (!fills(result, storage)) {
    reason = "it is a view, and an output needs memory of its own";
  } else if (!target.is_contiguous()) {
    reason = "the output is not contiguous";
  } else {
    storage.address = address;
    return;
  }
  add_copy(*this, result, state_->place(target, address), reason);
}

void Builder::finish(PlanData& plan) {
  State& state = *state_;
  plan.isa = isa_;
  plan.threads = threads_;
  state.plan_workspace(plan);
  for (const Storage& storage : state.storages) {
    const Address& at = storage.address;
    if (at.base != Base::kInput && at.base != Base::kOutput) continue;
    PackSlot& slot = (at.base == Base::kInput ? plan.inputs : plan.outputs)[at.index];
    slot.first_step = storage.first_step;
    slot.last_step = storage.last_step;
  }
  for (PlannedStep& planned : state.steps) {
    planned.first_address = plan.addresses.size();
    for (const Value& value : planned.step.reads) plan.addresses.push_back(state.address_of(value));
    for (const Value& value : planned.step.writes)
      plan.addresses.push_back(state.address_of(value));
  }
  plan.steps = std::move(state.steps);
  plan.borrowed_notes = std::move(state.borrowed_notes);
  plan.notes = std::move(state.notes);
  plan.computed = std::move(state.computed);
}

}  // namespace atb::runtime
