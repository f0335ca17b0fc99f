// An operator as a formula, and one as explicit loops.
#include <atb/atb.h>

#include <array>
#include <cstdio>

namespace dsl = atb::dsl;

namespace {

std::shared_ptr<dsl::Formula> rms_norm() {
  const dsl::Value x = dsl::input("x");
  const dsl::Value epsilon = dsl::param("epsilon", 1e-6);
  return dsl::define("RmsNorm", {x, epsilon}, {x / sqrt(mean(x * x, {-1}, true) + epsilon)});
}

std::shared_ptr<dsl::Kernel> running_sum() {
  dsl::KernelBuilder k("RunningSum");
  const dsl::Array x = k.input("x", "f32[..., n]");
  const dsl::Array y = k.output("y", atb::DataType::kF32, {x.size(0), x.size(1)});
  for (const dsl::Value& row : k.groups(0, x.size(0))) {
    for (const dsl::Value& i : k.loop(0, x.size(1))) {
      y(row, i) = x(row, i);
      if (const auto later = k.when(i > 0)) y(row, i) += y(row, i - 1);
    }
  }
  return k.build();
}

}  // namespace

int main() try {
  const atb::Context context;
  std::array<float, 4> values{1, 2, 3, 4};
  const atb::Tensor x(atb::DataType::kF32, {1, 4}, values.data());
  const auto show = [&](const char* label, const atb::Operation& operation) {
    const atb::Tensor y = operation.run({x}, context)[0];
    const auto* const at = static_cast<const float*>(y.data());
    std::printf("%s: %g %g %g %g\n", label, at[0], at[1], at[2], at[3]);
  };
  show("RMSNorm, with no compiler", *rms_norm());
  show("RMSNorm, compiled", *rms_norm()->kernel({"f32[..., n]"})->compile(context));
  show("running sum, checked", *running_sum()->checked());
} catch (const atb::Error& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
