#include "graph/onnx/source_node.h"

#include <algorithm>
#include <array>

namespace atb::graph::onnx {

DataType data_type_of(std::int64_t onnx_type) {
  using enum DataType;
  // In the order of ONNX's numbers.
  static constexpr auto kTypes =
      std::to_array<std::pair<DataType, const char*>>({{kNone, "undefined"},
                                                       {kF32, ""},
                                                       {kU8, ""},
                                                       {kI8, ""},
                                                       {kU16, ""},
                                                       {kI16, ""},
                                                       {kI32, ""},
                                                       {kI64, ""},
                                                       {kNone, "string"},
                                                       {kBool, ""},
                                                       {kF16, ""},
                                                       {kF64, ""},
                                                       {kU32, ""},
                                                       {kNone, "uint64"},
                                                       {kNone, "complex64"},
                                                       {kNone, "complex128"},
                                                       {kBf16, ""},
                                                       {kNone, "float8e4m3fn"},
                                                       {kNone, "float8e4m3fnuz"},
                                                       {kNone, "float8e5m2"},
                                                       {kNone, "float8e5m2fnuz"},
                                                       {kNone, "uint4"},
                                                       {kNone, "int4"},
                                                       {kNone, "float4e2m1"},
                                                       {kNone, "float8e8m0"},
                                                       {kNone, "uint2"},
                                                       {kNone, "int2"},
                                                       {kNone, "float6e2m3"},
                                                       {kNone, "float6e3m2"}});
  if (onnx_type < 0 || onnx_type >= std::ssize(kTypes)) unsupported("the data type ", onnx_type);
  const auto& [type, name] = kTypes[static_cast<std::size_t>(onnx_type)];
  if (type == kNone) unsupported("the data type ", name);
  return type;
}

SourceNode::SourceNode(Net& net, std::int64_t opset, Vars inputs, Attributes attributes,
                       std::vector<bool> wanted)
    : net_(net),
      opset_(opset),
      inputs_(std::move(inputs)),
      attributes_(std::move(attributes)),
      wanted_(std::move(wanted)),
      read_inputs_(inputs_.size()) {}

Var SourceNode::optional(std::size_t i) {
  if (i >= inputs_.size()) return {};
  read_inputs_[i] = true;
  return inputs_[i];
}

Var SourceNode::operator[](std::size_t i) {
  if (const Var input = optional(i)) return input;
  core::refuse("input ", i, " is required, but absent");
}

Vars SourceNode::all() {
  for (std::size_t i = 0; i < std::max<std::size_t>(inputs_.size(), 1); ++i) (*this)[i];
  return inputs_;
}

Var SourceNode::list(std::string_view name, std::size_t i) {
  const std::optional<Ints> values = find<Ints>(name);
  return values ? onnx::integers(net_, *values) : optional(i);
}

void SourceNode::check_all_was_read() const {
  for (const auto& [name, value] : attributes_) {
    if (std::ranges::count(read_, name) == 0) {
      unsupported("the attribute ", core::quote(name), " in opset ", opset_);
    }
  }
  for (std::size_t i = 0; i < inputs_.size(); ++i) {
    if (inputs_[i] && !read_inputs_[i]) unsupported("input ", i);
  }
}

}  // namespace atb::graph::onnx
