// A routine as an operator that needs no compiler.
#pragma once

#include <memory>
#include <optional>

#include "compiler/checker.h"
#include "compiler/ir.h"
#include "runtime/operator.h"

namespace atb::compiler {
namespace device {
class Programs;
}

/// A routine after the passes, with a value for each of its params.
struct BoundRoutine {
  std::shared_ptr<const Routine> routine;
  std::vector<float> params{};
  std::optional<Checking> checking{};
  /// Null if it runs only on the cpu.
  std::shared_ptr<device::Programs> programs{};
};

/// Adds the step that runs it on the Builder's device, or else interprets it. The outputs are
/// contiguous.
void add_routine(runtime::Builder& builder, const BoundRoutine& bound, runtime::Values inputs,
                 runtime::Values outputs);

/// `params` has a value for each of the routine's.
std::shared_ptr<const runtime::Operator> make_routine_operator(
    std::shared_ptr<const Routine> routine, Params params, std::optional<Checking> checking = {});

}  // namespace atb::compiler
