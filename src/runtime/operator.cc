#include "runtime/operator.h"

#include <algorithm>
#include <limits>

#include "core/fail.h"

namespace atb::runtime {
namespace {

constexpr std::size_t kAnyNumber = std::numeric_limits<std::size_t>::max();

/// "weight", or "weight 'ffn.w'" where a graph has given it another name.
std::string name_input(const InputInfo& info, const Value& value) {
  return value.name.empty() || value.name == info.name
             ? core::cat("input ", core::quote(info.name))
             : core::cat("input ", core::escape(info.name), " = ", core::quote(value.name));
}

void check_input(const InputInfo& info, const Value& value) {
  if (!value.present()) {
    if (!info.optional) core::refuse("input ", core::quote(info.name), " is required, but absent");
    return;
  }
  const auto& types = info.data_types;
  if (!types.empty() && std::find(types.begin(), types.end(), value.dtype) == types.end()) {
    std::vector<std::string> names;
    names.reserve(types.size());
    for (const DataType type : types) names.emplace_back(to_string(type));
    core::refuse(name_input(info, value), " has type ", value.dtype, ", but must be ",
                 core::one_of(names));
  }
  if (value.layout != Layout::kStrided && !info.accepts_packed) {
    core::refuse(name_input(info, value), " is a packed weight, but must be dense");
  }
}

}  // namespace

Arity Operator::arity() const {
  const std::vector<InputInfo>& inputs = info().inputs;
  std::size_t least = inputs.size();
  while (least > 0 && inputs[least - 1].optional) --least;
  return {least, !inputs.empty() && inputs.back().variadic ? kAnyNumber : inputs.size()};
}

void Operator::lower_with_epilogue(Builder& /*builder*/, Values /*inputs*/,
                                   const Epilogue& /*epilogue*/, const Value& /*output*/) const {
  core::fail(ErrorCode::kInternal, info().type, " takes no epilogue");
}

std::shared_ptr<const PlanData> Operator::placed_plan(const std::shared_ptr<const Operator>&,
                                                      const TensorPack&, const Context&) const {
  return nullptr;
}

bool Operator::has_effect() const {
  const std::vector<InputInfo>& inputs = info().inputs;
  return std::any_of(inputs.begin(), inputs.end(), [](const InputInfo& i) { return i.updated; });
}

const InputInfo& input_info(const Operator& op, std::size_t i) {
  const std::vector<InputInfo>& inputs = op.info().inputs;
  return inputs[std::min(i, inputs.size() - 1)];
}

const OutputInfo& output_info(const Operator& op, std::size_t i) {
  const std::vector<OutputInfo>& outputs = op.info().outputs;
  return outputs[std::min(i, outputs.size() - 1)];
}

void check_arity(const Operator& op, std::size_t count) {
  const auto [least, most] = op.arity();
  if (count >= least && count <= most) return;
  constexpr std::size_t kMostNamesShown = 8;
  std::string names;
  for (std::size_t i = 0; i < std::min({most, op.info().inputs.size(), kMostNamesShown}); ++i) {
    names +=
        core::cat(i > 0 ? ", " : "", core::escape(input_info(op, i).name), i < least ? "" : "?");
  }
  core::refuse("takes ", least,
               most == least        ? ""
               : most == kAnyNumber ? " or more"
                                    : core::cat(" to ", most),
               most == 1 ? " input (" : " inputs (", names, most > kMostNamesShown ? ", ..." : "",
               "), but got ", count);
}

std::vector<TensorDesc> infer_outputs(const Operator& op, std::vector<Value>& inputs) {
  const std::size_t declared = op.info().inputs.size();
  // Absent inputs at the end count as not listed, so that padding twice is harmless.
  const Arity arity = op.arity();
  std::size_t listed = inputs.size();
  while (listed > arity.most && listed <= declared && !inputs[listed - 1].present()) --listed;
  check_arity(op, listed);
  if (inputs.size() < declared) inputs.resize(declared);
  for (std::size_t i = 0; i < inputs.size(); ++i) check_input(input_info(op, i), inputs[i]);
  std::vector<TensorDesc> outputs = op.infer(inputs);
  for (const TensorDesc& output : outputs) core::checked_bytes(output.dtype, output.shape);
  return outputs;
}

std::vector<Value> prepare_outputs(const Operator& op, Builder& builder, Values inputs,
                                   std::span<const TensorDesc> descs) {
  std::vector<Value> outputs;
  outputs.reserve(descs.size());
  for (std::size_t i = 0; i < descs.size(); ++i) {
    const OutputInfo& info = output_info(op, i);
    outputs.push_back(info.same_as_input
                          ? inputs[*info.same_as_input]
                          : builder.temporary(descs[i].dtype, descs[i].shape, info.name));
  }
  return outputs;
}

}  // namespace atb::runtime
