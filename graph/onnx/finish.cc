// From a Net to a GraphParam, in which every tensor needs a name of its own.
#include <algorithm>
#include <boost/unordered/unordered_flat_map.hpp>
#include <boost/unordered/unordered_flat_set.hpp>

#include "core/fail.h"
#include "graph/onnx/net.h"

namespace atb::graph::onnx {
namespace {

class Names {
 public:
  // Whether the tensor now has this very name.
  bool claim(Var value, const std::string& name) {
    if (const auto found = names_.find(value.get()); found != names_.end()) {
      return found->second == name;
    }
    if (name.empty() || !reserve(name)) return false;
    names_[value.get()] = name;
    return true;
  }
  bool reserve(const std::string& name) { return taken_.insert(name).second; }

  // The model's name if it has one and that is free, or else `stem` with a number.
  std::string of(Var value, const std::string& stem) {
    claim(value, value->name);
    while (!names_.contains(value.get())) claim(value, core::cat(stem, ":", ++numbers_[stem]));
    return names_[value.get()];
  }

 private:
  boost::unordered_flat_map<const Fact*, std::string> names_;
  boost::unordered_flat_set<std::string> taken_;
  boost::unordered_flat_map<std::string, std::size_t> numbers_;
};

}  // namespace

GraphParam Net::finish() {
  count_readers();
  GraphParam param{.notes = std::move(notes_)};
  Names names;
  const auto name_of = [&](Var value, const std::string& stem) {
    if (!value) return std::string();
    std::string name = names.of(value, stem);
    if (value->constant.defined())
      param.constants.emplace(name, std::exchange(value->constant, {}));
    return name;
  };

  for (const Var input : inputs_) {
    if (!names.claim(input, input->name)) {
      core::fail(ErrorCode::kBadFile, "input ", input.quoted(), " is unnamed or listed twice");
    }
    param.inputs.push_back(input->name);
  }
  std::vector<std::pair<std::string, Var>> second_names;
  for (const auto& [name, value] : outputs_) {
    param.outputs.push_back(name);
    if (!names.claim(value, name) && names.reserve(name)) second_names.emplace_back(name, value);
  }

  std::vector<std::pair<std::size_t, std::size_t>> order;  // By position, and then by age.
  for (std::size_t i = 0; i < nodes_.size(); ++i) {
    if (nodes_[i].is_live) order.emplace_back(nodes_[i].position, i);
  }
  std::ranges::sort(order);
  param.nodes.reserve(order.size() + second_names.size());
  for (const auto& [position, i] : order) {
    const NetNode* const node = &nodes_[i];
    atb::Node& made =
        param.nodes.emplace_back(atb::Node{.operation = node->operation, .name = node->name});
    for (const Var input : node->inputs) made.inputs.push_back(name_of(input, node->name));
    for (const Var output : node->outputs) made.outputs.push_back(name_of(output, node->name));
  }
  for (const auto& [name, value] : second_names) {
    param.nodes.push_back({ExpandParam{}, {name_of(value, name)}, {name}});
  }
  for (const auto& [name, value] : outputs_) name_of(value, name);
  return param;
}

}  // namespace atb::graph::onnx
