#include "compiler/routine_operator.h"

#include <array>
#include <map>

#include "compiler/device/program.h"
#include "core/fail.h"
#include "runtime/copy_steps.h"

namespace atb::compiler {
namespace {

using runtime::Value;
using runtime::Values;

/// The step writes the outputs, and then the memory for local arrays.
void run(const Interpreter& interpreter, const BoundRoutine& bound, const runtime::Call& call) {
  std::array<std::byte*, kMaxArrays> arrays;
  std::size_t inputs = 0;
  std::size_t outputs = 0;
  const float* param = bound.params.data();
  std::byte** address = arrays.data();
  for (const Array& array : bound.routine->arrays) {
    const void* data = nullptr;
    if (array.role == Array::Role::kInput) data = call.read(inputs++);
    if (array.role == Array::Role::kOutput) data = call.write(outputs++);
    if (array.role == Array::Role::kParam) data = param++;
    *address++ = static_cast<std::byte*>(const_cast<void*>(data));
  }
  if (bound.checking) return run_checked(interpreter, arrays.data(), *bound.checking);
  interpreter.run(arrays.data(), interpreter.shared_bytes() > 0 ? call.write(outputs) : nullptr,
                  call.parallel());
}

/// Returns false, having added no step, if the device cannot run it.
bool add_on_device(runtime::Builder& builder, const BoundRoutine& bound, const Sizes& sizes,
                   const runtime::Step& step) {
  const device::Program& program = bound.programs->get(builder, "", [&](device::Target& target) {
    // One core runs all of a group anyway, and PoCL 3.1 miscompiles some nests of barriers.
    if (target.traits.is_cpu) target.traits.max_workers = 1;
    return *bound.routine;
  });
  if (!program.obstacle().empty()) {
    builder.note(core::cat("not compiled for the device: ", program.obstacle()));
    return false;
  }
  std::vector<device::Argument> arguments;
  std::map<Array::Role, std::size_t> counts;
  for (const Array& array : bound.routine->arrays) {
    const std::size_t position = counts[array.role]++;
    arguments.push_back({.position = position,
                         .number = array.role == Array::Role::kParam ? bound.params[position] : 0});
  }
  program.add(builder, "compiled", step, arguments, sizes.values());
  return true;
}

class RoutineOperator final : public runtime::Operator {
 public:
  RoutineOperator(BoundRoutine bound, Params params)
      : bound_(std::move(bound)), info_(info_of(*bound_.routine)), params_(std::move(params)) {
    for (const ParamInfo& param : info_.params) {
      bound_.params.push_back(static_cast<float>(std::get<double>(params_.at(param.name))));
    }
  }

  const OperationInfo& info() const override { return info_; }
  Params params() const override { return params_; }

  std::vector<TensorDesc> infer(Values inputs) const override {
    return Sizes(*bound_.routine, inputs).outputs();
  }

  void lower(runtime::Builder& builder, Values inputs, std::span<Value> outputs) const override {
    add_routine(builder, bound_, inputs, outputs);
  }

 private:
  BoundRoutine bound_;
  OperationInfo info_;
  Params params_;
};

}  // namespace

void add_routine(runtime::Builder& builder, const BoundRoutine& bound, Values inputs,
                 Values outputs) {
  const Sizes sizes(*bound.routine, inputs);
  runtime::Step step{.writes = {outputs.begin(), outputs.end()}};
  for (const Value& input : inputs) {
    step.reads.push_back(
        runtime::contiguous(builder, input, "a kernel's inputs must have no gaps"));
  }
  if (builder.on_device() && bound.programs && add_on_device(builder, bound, sizes, step)) return;

  const auto interpreter = std::make_shared<const Interpreter>(bound.routine, sizes, builder.isa());
  step.kernel = builder.kernel_name(bound.checking ? "checked" : "interpreted");
  step.scratch_bytes = static_cast<std::size_t>(interpreter->group_bytes());
  step.run = [interpreter, bound](const runtime::Call& call) { run(*interpreter, bound, call); };
  if (interpreter->shared_bytes() > 0) {
    step.writes.push_back(
        builder.temporary(DataType::kU8, {interpreter->shared_bytes()}, "locals"));
  }
  for (const std::string& note : bound.routine->notes) builder.note(note);
  if (const std::string_view reason = interpreter->slow_reason(); !reason.empty()) {
    builder.note(core::cat("not vectorised: ", reason));
  }
  builder.add(std::move(step));
}

std::shared_ptr<const runtime::Operator> make_routine_operator(
    std::shared_ptr<const Routine> routine, Params params, std::optional<Checking> checking) {
  return std::make_shared<RoutineOperator>(
      BoundRoutine{.routine = std::move(routine),
                   .checking = checking,
                   .programs = checking ? nullptr : std::make_shared<device::Programs>()},
      std::move(params));
}

}  // namespace atb::compiler
