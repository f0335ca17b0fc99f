#include "runtime/planning.h"

#include <algorithm>

#include "core/fail.h"
#include "core/float_mode.h"
#include "runtime/pack_check.h"
#include "runtime/step_observer.h"

namespace atb::runtime {
namespace {

void check_on_cpu(const Tensor& tensor, std::string_view role, std::string_view name) {
  if (tensor.device().type == DeviceType::kCpu) return;
  core::refuse(role, " ", core::quote(name), " is on a ",
               tensor.device().type == DeviceType::kCuda ? "cuda" : "opencl",
               " device, but must be on the cpu");
}

/// A kernel that writes one element through two indices would race with itself.
void check_writable(const Tensor& tensor, std::string_view role, std::string_view name) {
  if (tensor.read_only()) {
    core::refuse(role, " ", core::quote(name), " is read-only, but must be writable");
  }
  if (tensor.is_contiguous()) return;
  // Each axis must step over all that the finer ones reach.
  const Dims& shape = tensor.shape();
  const Dims& strides = tensor.strides();
  for (std::size_t axis = 0; axis < strides.size(); ++axis) {
    std::int64_t reach = 0;
    for (std::size_t finer = 0; finer < strides.size(); ++finer) {
      if (finer == axis || std::abs(strides[finer]) > std::abs(strides[axis])) continue;
      reach += std::abs(strides[finer]) * (shape[finer] - 1);
    }
    if (shape[axis] > 1 && std::abs(strides[axis]) <= reach) {
      core::refuse(role, " ", core::quote(name), " ", shape, " has strides ", strides,
                   ", so its elements overlap; one that is written needs a place for each");
    }
  }
}

PackSlot slot_for(const Value& value, bool written) {
  if (!value.present()) return {value};
  return {value, core::byte_range(value.dtype, value.shape, value.strides, value.layout), written};
}

core::Parallel threads_for(const PlanData& plan, const core::ContextState& context) {
  if (plan.isa != context.isa) {
    core::refuse("the plan is for ", to_string(plan.isa), ", but the context is for ",
                 to_string(context.isa), "; set it up again");
  }
  return context.parallel();
}

void run_steps(const PlanData& plan, const PackView& pack, const Buffer& workspace,
               const core::Parallel& parallel, StepObserver* observer) {
  check_pack(plan, pack, workspace);
  const core::DefaultFloatMode mode;
  auto* const memory = static_cast<std::byte*>(workspace.data());
  for (const PlannedStep& planned : plan.steps) {
    const Step& step = planned.step;
    const Address* const reads = &plan.addresses[planned.first_address];
    std::byte* const scratch =
        planned.scratch_offset < 0 ? nullptr : memory + planned.scratch_offset;
    const Call call(pack, memory, reads, reads + step.reads.size(),
                    parallel.with(plan.threads, scratch, step.scratch_bytes));
    if (observer != nullptr) observer->before_step();
    try {
      step.run(call);
    } catch (const Error& error) {
      if (planned.origin.where.empty()) throw;
      core::rethrow_at(planned.origin.where, error);
    }
    if (observer != nullptr) {
      observer->after_step(static_cast<std::size_t>(&planned - plan.steps.data()), call);
    }
  }
}

}  // namespace

std::vector<Value> input_values(const Operator& op, const std::vector<Tensor>& inputs) {
  if (inputs.size() > op.arity().most && inputs.size() > op.info().inputs.size()) {
    check_arity(op, inputs.size());
  }
  std::vector<Value> values;
  values.reserve(std::max(inputs.size(), op.info().inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputInfo& info = input_info(op, i);
    check_on_cpu(inputs[i], "input", info.name);
    values.push_back(value_of(inputs[i], info.name));
    if (info.decides_shape) values.back().known = inputs[i].data();
  }
  return values;
}

void check_written(const Operator& op, const TensorPack& pack, std::span<const TensorDesc> descs) {
  for (std::size_t i = 0; i < pack.inputs.size(); ++i) {
    const InputInfo& info = input_info(op, i);
    if (info.updated) check_writable(pack.inputs[i], "updated input", info.name);
  }
  if (!pack.outputs.empty() && pack.outputs.size() != descs.size()) {
    core::refuse("has ", descs.size(), descs.size() == 1 ? " output" : " outputs",
                 ", but the pack has ", pack.outputs.size());
  }
  for (std::size_t i = 0; i < pack.outputs.size(); ++i) {
    const OutputInfo& info = output_info(op, i);
    const Tensor& output = pack.outputs[i];
    if (output.dtype() != descs[i].dtype || output.shape() != descs[i].shape ||
        output.layout() != Layout::kStrided) {
      core::refuse("output ", core::quote(info.name), " is ",
                   output.layout() != Layout::kStrided ? "packed " : "", output.dtype(), " ",
                   output.shape(), ", but these inputs give ", descs[i].dtype, " ", descs[i].shape);
    }
    check_on_cpu(output, "output", info.name);
    check_writable(output, "output", info.name);
    if (info.same_as_input && (output.data() != pack.inputs[*info.same_as_input].data() ||
                               output.strides() != pack.inputs[*info.same_as_input].strides())) {
      core::refuse("output ", core::quote(info.name),
                   " must be the same tensor as the updated input ",
                   core::quote(input_info(op, *info.same_as_input).name));
    }
  }
}

std::shared_ptr<const PlanData> make_plan(const std::shared_ptr<const Operator>& owner,
                                          const TensorPack& pack, core::Isa isa, int threads) {
  const core::DefaultFloatMode mode;
  const auto result = std::make_shared<PlanData>();
  PlanData& plan = *result;
  plan.op = owner;
  const Operator& op = *owner;
  std::vector<Value> inputs = input_values(op, pack.inputs);
  const std::vector<TensorDesc> descs = infer_outputs(op, inputs);
  check_written(op, pack, descs);

  Builder builder(isa, threads);
  plan.inputs.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputInfo& info = input_info(op, i);
    inputs[i].name = info.name;
    inputs[i] = builder.input(i, inputs[i]);
    plan.inputs.push_back(slot_for(inputs[i], info.updated));
    if (inputs[i].known != nullptr) {
      plan.inputs.back().elements = copy_elements(pack.inputs[i]);
    }
  }

  builder.set_origin({.covers = op.info().type});
  std::vector<Value> results = prepare_outputs(op, builder, inputs, descs);
  op.lower(builder, inputs, results);

  builder.set_origin({.covers = op.info().type});
  for (std::size_t i = 0; i < descs.size(); ++i) {
    const OutputInfo& info = output_info(op, i);
    Value target =
        pack.outputs.empty() ? value_of(descs[i], info.name) : value_of(pack.outputs[i], info.name);
    if (info.same_as_input) {
      target.strides = inputs[*info.same_as_input].strides;
    } else {
      builder.output(i, results[i], target);
    }
    plan.outputs.push_back(slot_for(target, true));
    plan.outputs.back().same_as_input = info.same_as_input;
  }
  builder.finish(plan);
  plan.workspace_bytes = std::max(plan.workspace_bytes, check_pack_bytes(plan));
  return result;
}

void run_plan(const PlanData& plan, const PackView& pack, const Buffer& workspace,
              const core::Parallel& parallel) {
  run_steps(plan, pack, workspace, parallel, nullptr);
}

void run_plan(const PlanData& plan, const PackView& pack, const Buffer& workspace,
              const core::ContextState& context) {
  run_steps(plan, pack, workspace, threads_for(plan, context), nullptr);
}

void run_plan(const PlanData& plan, const PackView& pack, const Buffer& workspace,
              const core::ContextState& context, StepObserver& observer) {
  run_steps(plan, pack, workspace, threads_for(plan, context), &observer);
}

}  // namespace atb::runtime
