// A routine as kernels for one device, and the step that launches them.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <vector>

#include "compiler/device/grid.h"
#include "compiler/instruction.h"
#include "runtime/builder.h"

namespace atb::compiler::device {

/// For an input, its position among a step's reads, and for an output, among its writes. For a
/// param, its number.
struct Argument {
  std::size_t position = 0;
  float number = 0;
};

/// True if it has a function that computes in doubles, for inputs of these types.
bool needs_doubles(const expr::Expr& expr, std::span<const DataType> inputs);

class Program {
 public:
  /// The routine has been through `simplify` and `map_vectors`, or through all passes.
  Program(Routine routine, Target target);

  /// Why the device cannot run it, or "".
  const std::string& obstacle() const { return obstacle_; }
  /// All of its kernels, of which the first has the usual name.
  std::string source() const;

  /// Completes the step and adds it, unless all that it writes is empty. There is an argument for
  /// each of the routine's arrays up to the last that is not local, and a value for each variable
  /// up to its last size. The first call that is no trial builds the kernels.
  void add(runtime::Builder& builder, std::string_view family, runtime::Step step,
           std::span<const Argument> arguments, std::vector<std::int64_t> values) const;

 private:
  struct Kernel {
    Grid grid;
    Parameters parameters;
  };
  struct Launch;

  void number_checks();
  void find_obstacle(const Kernel& kernel);
  std::shared_ptr<const core::DeviceKernel> built(core::Accelerator& accelerator,
                                                  std::size_t kernel) const;

  Routine routine_;  ///< Without its body.
  Target target_;
  std::vector<Instruction> prologue_;
  std::map<std::string, Var> checks_;  ///< What starts a fault's message, and what has its number.
  std::vector<Kernel> kernels_;
  std::string obstacle_;
  mutable std::mutex mutex_;
  mutable std::vector<std::shared_ptr<const core::DeviceKernel>> built_;
};

/// Programs by their device and a key. Threads may share it.
class Programs {
 public:
  /// For the Builder's device. It calls `write` only if it has no such program yet, and that may
  /// lower the target's limits.
  const Program& get(const runtime::Builder& builder, const std::string& key,
                     const std::function<Routine(Target&)>& write);

 private:
  std::mutex mutex_;
  std::map<const core::Accelerator*, std::map<std::string, Program>> programs_;
};

}  // namespace atb::compiler::device
