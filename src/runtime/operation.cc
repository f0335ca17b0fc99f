#include "atb/operation.h"

#include <algorithm>
#include <new>

#include "core/context_state.h"
#include "core/fail.h"
#include "core/float_mode.h"
#include "runtime/operator.h"
#include "runtime/pack_check.h"
#include "runtime/plan_data.h"

namespace atb {
namespace {

using runtime::Operator;
using runtime::PackSlot;
using runtime::PlanData;
using runtime::Value;

/// Runs f, and puts the operation's type before any error.
template <class F>
auto on_behalf_of(const Operator& op, const F& f) {
  try {
    return f();
  } catch (const Error& error) {
    core::rethrow_at(op.info().type, error);
  } catch (const std::bad_alloc&) {
    core::fail(ErrorCode::kOutOfMemory, op.info().type, ": out of memory");
  }
}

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

std::vector<Value> input_values(const Operator& op, const std::vector<Tensor>& inputs) {
  if (inputs.size() > op.arity().most && inputs.size() > op.info().inputs.size()) {
    runtime::check_arity(op, inputs.size());
  }
  std::vector<Value> values;
  values.reserve(std::max(inputs.size(), op.info().inputs.size()));
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputInfo& info = runtime::input_info(op, i);
    check_on_cpu(inputs[i], "input", info.name);
    values.push_back(runtime::value_of(inputs[i], info.name));
    if (info.decides_shape) values.back().known = inputs[i].data();
  }
  return values;
}

/// Checks all that is written: the updated inputs, and the outputs if the pack lists any.
void check_written(const Operator& op, const TensorPack& pack, std::span<const TensorDesc> descs) {
  for (std::size_t i = 0; i < pack.inputs.size(); ++i) {
    const InputInfo& info = runtime::input_info(op, i);
    if (info.updated) check_writable(pack.inputs[i], "updated input", info.name);
  }
  if (!pack.outputs.empty() && pack.outputs.size() != descs.size()) {
    core::refuse("has ", descs.size(), descs.size() == 1 ? " output" : " outputs",
                 ", but the pack has ", pack.outputs.size());
  }
  for (std::size_t i = 0; i < pack.outputs.size(); ++i) {
    const OutputInfo& info = runtime::output_info(op, i);
    const Tensor& output = pack.outputs[i];
    if (output.dtype() != descs[i].dtype || output.shape() != descs[i].shape ||
        output.layout() != Layout::kStrided) {
      core::refuse("output ", core::quote(info.name), " is ",
                   output.layout() == Layout::kPacked ? "packed " : "", output.dtype(), " ",
                   output.shape(), ", but these inputs give ", descs[i].dtype, " ", descs[i].shape);
    }
    check_on_cpu(output, "output", info.name);
    check_writable(output, "output", info.name);
    if (info.same_as_input && (output.data() != pack.inputs[*info.same_as_input].data() ||
                               output.strides() != pack.inputs[*info.same_as_input].strides())) {
      core::refuse("output ", core::quote(info.name),
                   " must be the same tensor as the updated input ",
                   core::quote(runtime::input_info(op, *info.same_as_input).name));
    }
  }
}

PackSlot slot_for(const Value& value, bool written) {
  if (!value.present()) return {value};
  return {value, core::byte_range(value.dtype, value.shape, value.strides, value.layout), written};
}

void build_plan(PlanData& plan, const TensorPack& pack, const core::ContextState& context) {
  const Operator& op = *plan.op;
  std::vector<Value> inputs = input_values(op, pack.inputs);
  const std::vector<TensorDesc> descs = runtime::infer_outputs(op, inputs);
  check_written(op, pack, descs);

  runtime::Builder builder(context.isa, context.threads);
  plan.inputs.reserve(inputs.size());
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    const InputInfo& info = runtime::input_info(op, i);
    inputs[i].name = info.name;
    inputs[i] = builder.input(i, inputs[i]);
    plan.inputs.push_back(slot_for(inputs[i], info.updated));
    if (inputs[i].known != nullptr) {
      plan.inputs.back().elements = runtime::copy_elements(pack.inputs[i]);
    }
  }

  builder.set_origin({.covers = op.info().type});
  std::vector<Value> results = runtime::prepare_outputs(op, builder, inputs, descs);
  op.lower(builder, inputs, results);

  builder.set_origin({.covers = op.info().type});
  for (std::size_t i = 0; i < descs.size(); ++i) {
    const OutputInfo& info = runtime::output_info(op, i);
    Value target = pack.outputs.empty() ? runtime::value_of(descs[i], info.name)
                                        : runtime::value_of(pack.outputs[i], info.name);
    if (info.same_as_input) {
      target.strides = inputs[*info.same_as_input].strides;
    } else {
      builder.output(i, results[i], target);
    }
    plan.outputs.push_back(slot_for(target, true));
    plan.outputs.back().same_as_input = info.same_as_input;
  }
  builder.finish(plan);
  plan.workspace_bytes = std::max(plan.workspace_bytes, runtime::check_pack_bytes(plan));
}

void run_steps(const PlanData& plan, const TensorPack& pack, std::byte* workspace,
               const core::ContextState& context) {
  const core::DefaultFloatMode mode;
  const int threads = std::min(plan.threads, context.threads);
  for (const runtime::PlannedStep& planned : plan.steps) {
    const runtime::Step& step = planned.step;
    const runtime::Address* const reads = &plan.addresses[planned.first_address];
    std::byte* const scratch =
        planned.scratch_offset < 0 ? nullptr : workspace + planned.scratch_offset;
    try {
      step.run({pack, workspace, reads, reads + step.reads.size(),
                core::Parallel(context.pool.get(), threads, scratch, step.scratch_bytes)});
    } catch (const Error& error) {
      if (planned.origin.where.empty()) throw;
      core::rethrow_at(planned.origin.where, error);
    }
  }
}

}  // namespace

Operation::Operation(std::shared_ptr<const Operator> implementation)
    : implementation_(std::move(implementation)) {}

Operation::~Operation() = default;

const OperationInfo& Operation::info() const noexcept { return implementation_->info(); }

Params Operation::params() const { return implementation_->params(); }

std::size_t Operation::output_count() const { return implementation_->output_count(); }

std::vector<TensorDesc> Operation::infer_shapes(const std::vector<Tensor>& inputs) const {
  return on_behalf_of(*implementation_, [&] {
    std::vector<Value> values = input_values(*implementation_, inputs);
    return runtime::infer_outputs(*implementation_, values);
  });
}

Status Operation::validate(const TensorPack& pack) const {
  try {
    const std::vector<TensorDesc> descs = infer_shapes(pack.inputs);
    on_behalf_of(*implementation_, [&] { check_written(*implementation_, pack, descs); });
  } catch (const Error& error) {
    return {error.code(), error.what()};
  }
  return {};
}

Plan Operation::setup(const TensorPack& pack, const Context& context) const {
  return on_behalf_of(*implementation_, [&] {
    const core::DefaultFloatMode mode;
    const auto data = std::make_shared<PlanData>();
    data->op = implementation_;
    build_plan(*data, pack, context.state());
    Plan plan;
    plan.data_ = data;
    return plan;
  });
}

void Operation::execute(const Plan& plan, const TensorPack& pack, const Buffer& workspace,
                        const Context& context) const {
  on_behalf_of(*implementation_, [&] {
    const PlanData* const data = plan.data_.get();
    if (data == nullptr || data->op != implementation_) {
      core::refuse("the plan ", data == nullptr ? "is empty" : "is another operation's",
                   "; use one from this operation's setup");
    }
    if (data->isa != context.state().isa) {
      core::refuse("the plan is for ", core::to_string(data->isa), ", but the context is for ",
                   context.isa(), "; call setup again");
    }
    runtime::check_pack(*data, pack, workspace);
    run_steps(*data, pack, static_cast<std::byte*>(workspace.data()), context.state());
  });
}

std::vector<Tensor> Operation::run(const std::vector<Tensor>& inputs,
                                   const Context& context) const {
  TensorPack pack{.inputs = inputs};
  const Plan plan = setup(pack, context);
  const Buffer workspace = on_behalf_of(*implementation_, [&] {
    for (const PackSlot& slot : plan.data_->outputs) {
      pack.outputs.push_back(slot.same_as_input
                                 ? inputs[*slot.same_as_input]
                                 : Tensor::empty(slot.value.dtype, slot.value.shape));
    }
    return plan.workspace_bytes() > 0 ? context.allocate(plan.workspace_bytes()) : Buffer();
  });
  execute(plan, pack, workspace, context);
  context.synchronize();
  return std::move(pack.outputs);
}

}  // namespace atb
