#include "tests/ops/table.h"

namespace atb::test {
namespace {

Outputs activation(const ActivationParam& param, const Inputs& in) {
  std::vector<Estimate> y;
  for (const double x : to_doubles(in[0])) y.push_back(activate(param.activation, {x}));
  return {within(in[0].dtype(), in[0].shape(), y)};
}

void fill(Table& t) {
  using enum Activation;
  const Doubles extremes = {kNan, kInf, -kInf, 0,   -0.0, 1e-40, -1e-20, 14,   -14,  60,
                            -60,  89,   -89,   1e4, -1e4, 1e13,  -1e13,  3e38, -3e38};
  for (const Activation each :
       {Activation::kNone, kRelu, kGelu, kGeluTanh, kGeluQuick, kSilu, kSigmoid, kTanh}) {
    for (const DataType type : kFloats) {
      t.add(activation, {each}, {t.random(type, {7, 67}, -9, 9)});
      t.add(activation, {each}, {from_doubles(type, {67}, extremes)});
    }
    t.add(activation, {each}, {t.bits(kF32, {1031})});
    t.add(activation, {each}, {t.random({})});
    t.add(activation, {each}, {t.random({2, 0})});
  }
  t.add(activation, {kGelu}, {t.random(kF32, {131, 389}, -6, 6)});

  t.refuse(ActivationParam{}, {t.random(kI32, {2})}, {"'x'", "i32", "f32"});
  t.refuse(ActivationParam{}, {}, {"1", "0"});
  t.refuse(ActivationParam{}, {t.random({2}), t.random({2})}, {"1", "2"});
}

const Family kFamily("activation", fill);

}  // namespace
}  // namespace atb::test
