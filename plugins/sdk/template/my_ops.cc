#include <atb/plugin_cpp.h>

#include <cmath>

namespace {

class SoftCap final : public atb::plugin::Operator {
 public:
  static atb::OperationInfo declare() {
    return {.type = "my_ops.SoftCap",
            .summary = "Squeezes each element smoothly into (-cap, cap).",
            .params = {{.name = "cap", .type = atb::ParamType::kFloat, .default_value = 30.0}},
            .inputs = {{.name = "x", .data_types = {atb::DataType::kF32}}},
            .outputs = {{.name = "y"}}};
  }

  // The expression lets a graph fuse this operator with its neighbours.
  explicit SoftCap(const atb::Params& params)
      : Operator({.expression = "v1: cap * tanh(x / cap)", .in_place = {0}}),
        cap_(static_cast<float>(std::get<double>(params.at("cap")))) {
    if (!(cap_ > 0)) throw atb::Error(atb::ErrorCode::kInvalidArgument, "cap must be above 0");
  }

  void compute(const atb::plugin::Call& call) const override {
    const auto* x = call.input(0).data<const float>();
    auto* y = call.output(0).data<float>();
    call.parallel_for(call.input(0).size(), 4096, [&](std::int64_t begin, std::int64_t end) {
      for (std::int64_t i = begin; i < end; ++i) y[i] = cap_ * std::tanh(x[i] / cap_);
    });
  }

 private:
  float cap_;
};

}  // namespace

ATB_PLUGIN(SoftCap)
