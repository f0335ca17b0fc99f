#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

ParamValue param_of(const std::string& name, const Attribute& attribute,
                    const OperationInfo& info) {
  if (const auto* number = std::get_if<float>(&attribute)) return double{*number};
  if (const auto* text = std::get_if<std::string>(&attribute)) return *text;
  if (const auto* list = std::get_if<Ints>(&attribute)) return *list;
  const auto* integer = std::get_if<std::int64_t>(&attribute);
  if (integer == nullptr) unsupported("for a plugin, the type of attribute ", core::quote(name));
  // ONNX has no bool attributes.
  for (const ParamInfo& param : info.params) {
    if (param.name == name && param.type == ParamType::kBool) return *integer != 0;
  }
  return *integer;
}

// The outputs' types and ranks, from a trial with each varying size as 1. If the operator refuses
// that, nothing is known, which stops only later operators that need to know.
std::vector<Kind> try_shapes(const Operation& operation, const Vars& inputs) {
  std::vector<Kind> kinds(operation.output_count());
  try {
    std::vector<Tensor> samples;
    for (const Var input : inputs) {
      if (!input || input->constant.defined()) {
        samples.push_back(input ? input->constant : Tensor());
        continue;
      }
      Dims shape;
      for (const Size size : input.shape()) shape.push_back(size.factor);
      samples.emplace_back(input.dtype(), shape, nullptr);
    }
    const std::vector<TensorDesc> descs = operation.infer_shapes(samples);
    for (std::size_t i = 0; i < descs.size(); ++i)
      kinds[i] = {descs[i].dtype, Sizes(descs[i].shape.size())};
  } catch (const Error&) {
    return kinds;
  }
  return kinds;
}

}  // namespace

Results convert_to_plugin(SourceNode& node, std::string_view type) {
  const OperationInfo& info = operation_info(type);
  Params params;
  for (const auto& [name, attribute] : node.take_attributes())
    params[name] = param_of(name, attribute, info);
  const std::shared_ptr<Operation> operation = make_operation(type, params);
  Vars inputs;
  for (std::size_t i = 0; i < node.input_count(); ++i) inputs.push_back(node.optional(i));
  return node.net().add(operation, inputs, try_shapes(*operation, inputs));
}

}  // namespace atb::graph::onnx
