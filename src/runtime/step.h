// One kernel call of a plan.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "atb/tensor.h"
#include "core/parallel.h"
#include "runtime/value.h"

namespace atb::core {
struct Lane;
}

namespace atb::runtime {

/// Where a step finds a tensor when it runs.
struct Address {
  enum class Base : std::uint8_t { kFixed, kInput, kOutput, kWorkspace };
  Base base = Base::kFixed;
  std::uint32_t index = 0;     ///< Of the input or output, or of the workspace's back end.
  std::int64_t offset = 0;     ///< In bytes.
  std::byte* fixed = nullptr;  ///< A constant, or null for an absent tensor.
};

/// A TensorPack that may lie on the stack.
struct PackView {
  std::span<const Tensor> inputs;
  std::span<const Tensor> outputs;
};

/// What a running step is given.
class Call {
 public:
  Call(const PackView& pack, std::byte* const* workspaces, const Address* reads,
       const Address* writes, const core::Parallel& parallel, core::Lane* lane)
      : pack_(pack),
        workspaces_(workspaces),
        reads_(reads),
        writes_(writes),
        parallel_(parallel),
        lane_(lane) {}

  /// The address of Step::reads[i]; null if it is absent.
  template <class T = std::byte>
  const T* read(std::size_t i) const {
    return reinterpret_cast<const T*>(resolve(reads_[i]));
  }
  /// The address of Step::writes[i].
  template <class T = std::byte>
  T* write(std::size_t i = 0) const {
    return reinterpret_cast<T*>(resolve(writes_[i]));
  }
  const core::Parallel& parallel() const { return parallel_; }
  /// Of a step on a device.
  core::Lane& lane() const { return *lane_; }

 private:
  std::byte* resolve(const Address& at) const {
    if (at.base == Address::Base::kFixed) return at.fixed;
    if (at.base == Address::Base::kWorkspace) return workspaces_[at.index] + at.offset;
    const auto& tensors = at.base == Address::Base::kInput ? pack_.inputs : pack_.outputs;
    return static_cast<std::byte*>(tensors[at.index].data()) + at.offset;
  }

  const PackView& pack_;
  std::byte* const* workspaces_;
  const Address* reads_;
  const Address* writes_;
  core::Parallel parallel_;
  core::Lane* lane_;
};

struct Step {
  /// Says the family, types and instruction set: "layer_norm_f32_avx2".
  std::string kernel{};
  /// What follows the node's name in explain(): " + bias + gelu".
  std::string detail{};
  /// All the memory that it touches. Absent values are fine among the reads.
  std::vector<Value> reads{};
  std::vector<Value> writes{};
  /// Bit i says that writes[0] may be the memory of reads[i], element for element. The Builder
  /// checks that both are contiguous and as large, and that nothing else needs that memory.
  std::uint32_t in_place = 0;
  /// For each thread; see core::Parallel::tasks.
  std::size_t scratch_bytes = 0;
  /// Must not allocate, except to throw Error for a bad index, which it checks before it writes.
  std::function<void(const Call&)> run{};
  /// `run` gets addresses on the Builder's device, and only enqueues on Call::lane's stream.
  bool on_device = false;
  /// Twice its multiply-adds, if they and not its bytes decide its time.
  double float_operations = 0;
  double integer_operations = 0;
  /// What it reads and writes, if that is far less than all of its values: 0 means all.
  double bytes = 0;
};

}  // namespace atb::runtime
