#include "runtime/pack_check.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"

namespace atb::runtime {
namespace {

/// The addresses that one tensor of the pack spans.
struct Extent {
  std::intptr_t first;
  std::intptr_t last;
  const PackSlot* slot;
  std::uint32_t index;
  bool is_output;
};

constexpr std::size_t kExtentsOnStack = 64;

std::string name_of(const PackSlot& slot, bool is_output) {
  return core::cat(is_output ? "output " : "input ", core::quote(slot.value.name));
}

std::string layout_text(const Value& value) {
  if (!value.present()) return "absent";
  if (value.layout != Layout::kStrided) {
    return core::cat(to_string(value.layout), " ", value.dtype, " ", value.shape);
  }
  return core::cat(value.dtype, " ", value.shape, " with strides ", value.strides);
}

const std::byte* element(const Tensor& tensor, std::int64_t index) {
  return static_cast<const std::byte*>(tensor.data()) +
         core::offset_of(index, tensor.shape(), tensor.strides()) *
             core::element_bytes(tensor.dtype());
}

bool has_elements(const Tensor& tensor, const std::vector<std::byte>& elements) {
  const std::size_t size = size_of(tensor.dtype());
  for (std::size_t at = 0; at < elements.size(); at += size) {
    const auto index = static_cast<std::int64_t>(at / size);
    if (std::memcmp(element(tensor, index), &elements[at], size) != 0) return false;
  }
  return true;
}

void check_tensor(const PackSlot& slot, const Tensor& tensor, bool is_output) {
  const Value& planned = slot.value;
  if (tensor.dtype() != planned.dtype || tensor.layout() != planned.layout ||
      tensor.shape() != planned.shape || tensor.strides() != planned.strides) {
    core::refuse(name_of(slot, is_output), " is ", layout_text(value_of(tensor, {})),
                 ", but the plan is for one that is ", layout_text(planned), "; set it up again");
  }
  if (tensor.device() != slot.device && tensor.size() > 0) {
    core::refuse(name_of(slot, is_output), " is on the device ", to_string(tensor.device()),
                 ", but the plan needs it on ", to_string(slot.device));
  }
  if (tensor.data() == nullptr && tensor.size() > 0) {
    core::refuse(name_of(slot, is_output), " has no data");
  }
  if (slot.written && tensor.read_only()) {
    core::refuse(name_of(slot, is_output), " is read-only, but must be writable");
  }
  if (slot.elements && !has_elements(tensor, *slot.elements)) {
    core::refuse(name_of(slot, is_output),
                 " decides shapes, and its values are not those that the ",
                 "plan is for; set it up again");
  }
}

/// A tensor as runs of `width` bytes that repeat every `period` bytes.
struct Comb {
  std::int64_t period = 0;
  std::int64_t width = 0;
};

Comb comb_of(const PackSlot& slot) {
  const Value& value = slot.value;
  Comb comb;
  for (std::size_t axis = 0; axis < value.strides.size(); ++axis) {
    const std::int64_t step = std::abs(value.strides[axis]) * core::element_bytes(value.dtype);
    if (value.shape[axis] > 1 && step > comb.period) {
      comb = {step, slot.range.last - slot.range.first - step * (value.shape[axis] - 1)};
    }
  }
  return comb;
}

/// True for such as two column ranges of one matrix. `a` starts first.
bool are_interleaved(const Extent& a, const Extent& b) {
  const Comb first = comb_of(*a.slot);
  const Comb second = comb_of(*b.slot);
  if (first.period == 0 || first.period != second.period) return false;
  const std::int64_t shift = (b.first - a.first) % first.period;
  return shift >= first.width && shift + second.width <= first.period;
}

bool may_overwrite(const Extent& output, const Extent& input) {
  if (!output.is_output || input.slot->written) return false;
  if (output.slot->first_step > input.slot->last_step) return true;
  const auto& allowed = output.slot->may_overwrite;
  return output.first == input.first &&
         std::find(allowed.begin(), allowed.end(), input.index) != allowed.end();
}

bool are_all_apart(std::span<const Extent> extents) {
  for (std::size_t i = 1; i < extents.size(); ++i) {
    for (const Extent& other : extents.first(i)) {
      if (other.first < extents[i].last && extents[i].first < other.last) return false;
    }
  }
  return true;
}

void check_overlaps(std::span<Extent> extents) {
  constexpr std::size_t kQuickerThanSorting = 8;
  if (extents.size() <= kQuickerThanSorting && are_all_apart(extents)) return;
  std::sort(extents.begin(), extents.end(),
            [](const Extent& a, const Extent& b) { return a.first < b.first; });
  // Only pairs with a written one matter, so an extent that is only read skips to the next of
  // those.
  std::size_t written = 0;
  for (std::size_t i = 0; i < extents.size(); ++i) {
    const Extent& a = extents[i];
    while (written < extents.size() && (written <= i || !extents[written].slot->written)) ++written;
    for (std::size_t j = a.slot->written ? i + 1 : written;
         j < extents.size() && extents[j].first < a.last; ++j) {
      const Extent& b = extents[j];
      if (!a.slot->written && !b.slot->written) continue;
      if (may_overwrite(a, b) || may_overwrite(b, a) || are_interleaved(a, b)) continue;
      core::refuse(name_of(*b.slot, b.is_output), " overlaps ", name_of(*a.slot, a.is_output),
                   " in memory, and writing one would spoil the other; give each its own");
    }
  }
}

Extent extent_of(const PackSlot& slot, const Tensor& tensor, std::size_t index, bool is_output) {
  const auto address = reinterpret_cast<std::intptr_t>(tensor.data());
  return {address + slot.range.first, address + slot.range.last, &slot,
          static_cast<std::uint32_t>(index), is_output};
}

/// Calls f(slot, tensor, index, is_output) for each tensor that the pack lists.
template <class F>
void for_each_tensor(const PlanData& plan, const PackView& pack, const F& f) {
  for (std::size_t i = 0; i < pack.inputs.size(); ++i) f(plan.inputs[i], pack.inputs[i], i, false);
  for (std::size_t i = 0; i < pack.outputs.size(); ++i)
    f(plan.outputs[i], pack.outputs[i], i, true);
}

}  // namespace

std::vector<std::byte> copy_elements(const Tensor& tensor) {
  std::vector<std::byte> elements;
  for (std::int64_t i = 0; i < tensor.size(); ++i) {
    const std::byte* const bytes = element(tensor, i);
    elements.insert(elements.end(), bytes, bytes + size_of(tensor.dtype()));
  }
  return elements;
}

void check_buffer(const Buffer& buffer, std::size_t bytes, std::string_view name, Device device) {
  if (bytes == 0) return;
  const std::size_t size = buffer.data() != nullptr ? buffer.size() : 0;
  if (size < bytes) core::refuse(name, " has ", size, " bytes, but the plan needs ", bytes);
  if (buffer.device() != device) {
    core::refuse(name, " is on the device ", to_string(buffer.device()), ", but must be on ",
                 to_string(device), "; use the context's allocate");
  }
  if (reinterpret_cast<std::uintptr_t>(buffer.data()) % Buffer::kAlignment != 0) {
    core::refuse(name, " must be aligned to ", Buffer::kAlignment, " bytes");
  }
}

std::int64_t check_pack_bytes(const PlanData& plan) {
  const std::size_t count = plan.inputs.size() + plan.outputs.size();
  return count <= kExtentsOnStack || plan.home != 0
             ? 0
             : static_cast<std::int64_t>(count * sizeof(Extent));
}

void check_pack(const PlanData& plan, const PackView& pack, const Buffer& workspace) {
  if (pack.inputs.size() > plan.inputs.size() || pack.outputs.size() != plan.outputs.size()) {
    core::refuse("the pack has ", pack.inputs.size(), " inputs and ", pack.outputs.size(),
                 " outputs, but the plan is for ", plan.inputs.size(), " and ",
                 plan.outputs.size());
  }
  for (std::size_t i = pack.inputs.size(); i < plan.inputs.size(); ++i) {
    if (plan.inputs[i].value.present()) check_tensor(plan.inputs[i], Tensor(), false);
  }
  check_buffer(workspace, static_cast<std::size_t>(plan.workspace_bytes), "the workspace",
               plan.device());

  const auto start = reinterpret_cast<std::intptr_t>(workspace.data());
  for_each_tensor(
      plan, pack,
      [&](const PackSlot& slot, const Tensor& tensor, std::size_t index, bool is_output) {
        check_tensor(slot, tensor, is_output);
        if (slot.same_as_input && tensor.data() != pack.inputs[*slot.same_as_input].data()) {
          core::refuse(name_of(slot, true), " must be the same tensor as the updated ",
                       name_of(plan.inputs[*slot.same_as_input], false));
        }
        const Extent extent = extent_of(slot, tensor, index, is_output);
        if (std::max(extent.first, start) < std::min(extent.last, start + plan.workspace_bytes)) {
          core::refuse(name_of(slot, is_output), " overlaps the workspace");
        }
      });

  std::array<Extent, kExtentsOnStack> on_stack;
  const std::size_t most = pack.inputs.size() + pack.outputs.size();
  std::vector<Extent> on_heap(plan.home != 0 && most > kExtentsOnStack ? most : 0);
  Extent* const extents = !on_heap.empty()              ? on_heap.data()
                          : check_pack_bytes(plan) == 0 ? on_stack.data()
                                                        : static_cast<Extent*>(workspace.data());
  std::size_t count = 0;
  for_each_tensor(
      plan, pack,
      [&](const PackSlot& slot, const Tensor& tensor, std::size_t index, bool is_output) {
        if (tensor.size() == 0 || slot.same_as_input) return;
        extents[count++] = extent_of(slot, tensor, index, is_output);
      });
  check_overlaps({extents, count});
}

void check_device_memory(const PlanData& plan, const PackView& pack,
                         const core::Accelerator& accelerator) {
  for_each_tensor(
      plan, pack, [&](const PackSlot& slot, const Tensor& tensor, std::size_t, bool is_output) {
        if (tensor.size() == 0 || !tensor.defined() || slot.device != accelerator.device()) return;
        if (accelerator.may_hold(static_cast<std::byte*>(tensor.data()) + slot.range.first,
                                 static_cast<std::size_t>(slot.range.last - slot.range.first))) {
          return;
        }
        core::refuse(name_of(slot, is_output), " is said to be on ", to_string(slot.device),
                     ", but does not lie within that device's memory");
      });
}

}  // namespace atb::runtime
