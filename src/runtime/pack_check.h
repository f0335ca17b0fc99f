// Making sure, without allocating, that a plan can run on a pack.
#pragma once

#include <cstdint>
#include <vector>

#include "atb/tensor.h"
#include "core/device.h"
#include "runtime/plan_data.h"

namespace atb::runtime {

/// A copy of a tensor's elements in order, for PackSlot::elements.
std::vector<std::byte> copy_elements(const Tensor& tensor);

/// The workspace that check_pack needs. It is 0 unless the pack has very many tensors.
std::int64_t check_pack_bytes(const PlanData& plan);

/// Throws unless the pack is laid out as the plan's was, the workspace is enough, and nothing that
/// is written overlaps anything that is still needed.
void check_pack(const PlanData& plan, const PackView& pack, const Buffer& workspace);

/// After check_pack, throws for a tensor that is not in the memory of the device that it names.
void check_device_memory(const PlanData& plan, const PackView& pack,
                         const core::Accelerator& accelerator);

/// Throws unless the buffer is aligned and holds `bytes`, or none are needed.
void check_buffer(const Buffer& buffer, std::size_t bytes, std::string_view name,
                  Device device = {});

}  // namespace atb::runtime
