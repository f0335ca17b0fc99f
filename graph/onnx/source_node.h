// One ONNX node, as the function that converts it sees it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "core/fail.h"
#include "graph/onnx/build.h"

namespace atb::graph::onnx {

/// std::monostate is a kind of attribute that no operator here reads.
using Attribute = std::variant<std::monostate, float, std::int64_t, std::string, Tensor,
                               std::vector<float>, Ints>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// Throws kUnsupported for a type that atb lacks.
DataType data_type_of(std::int64_t onnx_type);

template <class... Parts>
[[noreturn]] void unsupported(const Parts&... parts) {
  core::fail(ErrorCode::kUnsupported, parts..., " is not supported");
}

/// It notes what is read, so an input or attribute that a converter does not know of is an error
/// and never a wrong result.
class SourceNode {
 public:
  SourceNode(Net& net, std::int64_t opset, Vars inputs, Attributes attributes,
             std::vector<bool> wanted);

  Net& net() const { return net_; }
  std::int64_t opset() const { return opset_; }
  std::size_t input_count() const { return inputs_.size(); }
  std::size_t output_count() const { return wanted_.size(); }
  bool wants(std::size_t output) const { return output < wanted_.size() && wanted_[output]; }

  /// A required input.
  Var operator[](std::size_t i);
  Var optional(std::size_t i);
  /// Every input. There is at least one, and none is absent.
  Vars all();
  /// The attribute if there is one, as in older opsets, or else the optional input.
  Var list(std::string_view name, std::size_t i);

  template <class T>
  std::optional<T> find(std::string_view name) {
    const auto found = attributes_.find(name);
    if (found == attributes_.end()) return std::nullopt;
    read_.emplace_back(name);
    if (const T* value = std::get_if<T>(&found->second)) return *value;
    core::refuse("attribute ", core::quote(name), " has the wrong type");
  }
  template <class T>
  T required(std::string_view name) {
    if (std::optional<T> value = find<T>(name)) return *value;
    core::refuse("attribute ", core::quote(name), " is required, but absent");
  }
  std::int64_t integer(std::string_view name, std::int64_t otherwise) {
    return find<std::int64_t>(name).value_or(otherwise);
  }
  bool flag(std::string_view name, bool otherwise = false) {
    return integer(name, otherwise ? 1 : 0) != 0;
  }
  float number(std::string_view name, float otherwise) {
    return find<float>(name).value_or(otherwise);
  }
  Ints integers(std::string_view name) { return find<Ints>(name).value_or(Ints()); }
  /// What a text attribute stands for. The first choice is the default.
  template <class T>
  T choice(std::string_view name, std::initializer_list<std::pair<std::string_view, T>> choices) {
    const std::string text = find<std::string>(name).value_or(std::string(choices.begin()->first));
    for (const auto& [key, value] : choices) {
      if (key == text) return value;
    }
    unsupported(name, " = ", core::quote(text));
  }
  /// For attributes that change nothing here.
  void ignore(std::initializer_list<std::string_view> names) {
    read_.insert(read_.end(), names.begin(), names.end());
  }
  /// Every attribute, which the caller must account for.
  Attributes take_attributes() { return std::exchange(attributes_, {}); }

  void check_all_was_read() const;

 private:
  Net& net_;
  std::int64_t opset_;
  Vars inputs_;
  Attributes attributes_;
  std::vector<bool> wanted_;
  std::vector<bool> read_inputs_;
  std::vector<std::string> read_;
};

/// What a node's outputs are. Those at the end that the operator cannot give are left out.
struct Results : Vars {
  Results(Var one) : Vars{one} {}
  Results(Vars all) : Vars(std::move(all)) {}
};

using Converter = std::function<Results(SourceNode&)>;
/// By the operator's type, after its domain and a dot unless that is the standard one.
using Converters = std::map<std::string, Converter, std::less<>>;

// Each is a file in operators/.
void add_attention_converters(Converters& table);
void add_einsum_converter(Converters& table);
void add_elementwise_converters(Converters& table);
void add_layer_converters(Converters& table);
void add_quantized_converters(Converters& table);
void add_reduction_converters(Converters& table);
void add_shape_converters(Converters& table);
/// Makes the registered operator `type` of the node's attributes.
Results convert_to_plugin(SourceNode& node, std::string_view type);

}  // namespace atb::graph::onnx
