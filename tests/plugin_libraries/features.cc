// Operators for what only a library can show: params, state, and exceptions at the boundary.
#include <atb/plugin_cpp.h>

#include <atomic>
#include <stdexcept>

namespace {

using atb::DataType;
using atb::ParamType;
namespace plugin = atb::plugin;

std::atomic<int> instances = 0;

// Gives its params as numbers, and then how many instances are alive.
class Echo final : public plugin::Operator {
 public:
  static atb::OperationInfo declare() {
    return {.type = "features.Echo",
            .summary = "Gives its params.",
            .params = {{"flag", ParamType::kBool, true},
                       {"count", ParamType::kInt, 3, {}, "How many."},
                       {"scale", ParamType::kFloat, 2},
                       {"side", ParamType::kString, "left", {"left", "right"}},
                       {"list", ParamType::kIntList, {4, 5}},
                       {"limit", ParamType::kInt}},
            .outputs = {{"values"}},
            .doc = "At length."};
  }

  explicit Echo(const atb::Params& params) : Operator({.has_effect = true}) {
    const auto* limit = std::get_if<std::int64_t>(&params.at("limit"));
    values_ = {std::get<bool>(params.at("flag")) ? 1.0 : 0.0,
               static_cast<double>(std::get<std::int64_t>(params.at("count"))),
               std::get<double>(params.at("scale")),
               static_cast<double>(std::get<std::string>(params.at("side")).size()),
               limit != nullptr ? static_cast<double>(*limit) : -1.0};
    for (const auto each : std::get<std::vector<std::int64_t>>(params.at("list"))) {
      values_.push_back(static_cast<double>(each));
    }
    ++instances;
  }
  ~Echo() override { --instances; }

  std::vector<atb::TensorDesc> infer(const plugin::Inputs& /*inputs*/) const override {
    return {{DataType::kF64, {std::ssize(values_) + 1}}};
  }

  void compute(const plugin::Call& call) const override {
    *std::copy(values_.begin(), values_.end(), call.output(0).data<double>()) = instances;
  }

 private:
  std::vector<double> values_;
};

class Throws final : public plugin::Operator {
 public:
  static atb::OperationInfo declare() {
    return {.type = "features.Throws",
            .params = {{"where", ParamType::kString, ""}},
            .inputs = {{"x"}},
            .outputs = {{"y"}}};
  }

  explicit Throws(const atb::Params& params) : where_(std::get<std::string>(params.at("where"))) {
    reach("create");
  }

  std::vector<atb::TensorDesc> infer(const plugin::Inputs& inputs) const override {
    reach("infer");
    return {inputs.input(0).desc()};
  }

  std::size_t workspace_bytes(const plugin::Setup& /*setup*/) const override {
    reach("setup");
    return 0;
  }

  void compute(const plugin::Call& call) const override {
    reach("execute");
    call.parallel_for(8, 1, [&](std::int64_t, std::int64_t) { reach("task"); });
    if (where_ == "index") throw atb::Error(atb::ErrorCode::kOutOfRange, "id 9 is too large");
    if (where_ == "memory") throw std::bad_alloc();
    if (where_ == "integer")
      throw 7;  // NOLINT(bugprone-std-exception-baseclass): that is the test.
  }

 private:
  void reach(const std::string& place) const {
    if (place == where_) throw std::runtime_error("trouble in " + place);
  }

  std::string where_;
};

struct Endless final : plugin::Operator {
  static atb::OperationInfo declare() {
    return {.type = "features.Endless", .inputs = {{"x"}}, .outputs = {{"y"}}};
  }

  Endless() : Operator({.nodes = {{"features.Endless", {}, {"x"}, {"y"}}}}) {}
};

}  // namespace

ATB_PLUGIN(Echo, Throws, Endless)
