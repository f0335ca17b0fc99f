// Arithmetic, logic, casts and activations.
#include <cmath>
#include <limits>

#include "core/types.h"
#include "graph/onnx/source_node.h"

namespace atb::graph::onnx {
namespace {

using Formula = std::function<Var(SourceNode&, Var x)>;

// A formula of several steps rounds to a 16-bit type only at its end.
Converter in_f32(Formula formula) {
  return [formula = std::move(formula)](SourceNode& n) {
    return cast(formula(n, widened(n[0])), n[0].dtype());
  };
}

Var like(Var x, double value) { return scalar(x.net(), x.dtype(), value); }
Var exp(Var x) { return apply(Op::kExp, {x}); }
Var abs(Var x) { return apply(Op::kAbs, {x}); }
Var if_negative(Var x, Var then) { return where(apply(Op::kLess, x, 0), then, x); }
Var unit_clip(Var x) { return apply(Op::kClip, {x, like(x, 0), like(x, 1)}); }

Var softplus(Var x) {
  const Var small = exp(abs(x) * -1);
  const Var sum = small + 1;
  // The last term puts back what the sum rounded away.
  return apply(Op::kMax, x, 0) + apply(Op::kLog, {sum}) + (small - (sum + -1)) / sum;
}

Var swish(SourceNode& n, Var x) {
  const float alpha = n.number("alpha", 1);
  return alpha == 1 ? activate(Activation::kSilu, x)
                    : x * activate(Activation::kSigmoid, x * alpha);
}

Var gelu(SourceNode& n, Var x) {
  return activate(n.choice<Activation>("approximate", {{"none", Activation::kGelu},
                                                       {"tanh", Activation::kGeluTanh}}),
                  x);
}

Var chain(Op op, const Vars& inputs) {
  Var result = inputs[0];
  for (const Var next : std::span(inputs).subspan(1)) result = apply(op, {result, next});
  return result;
}

Results power(SourceNode& n) {
  const Var x = n[0];
  const std::optional<double> exponent = n[1].number();
  if (exponent && (n[1].rank() == 0 || (x->shape && n[1].rank() <= x.rank()))) {
    if (*exponent == 2) return apply(Op::kSquare, {x});
    if (*exponent == 3) return apply(Op::kSquare, {x}) * x;
  }
  if (x.dtype() == n[1].dtype()) return apply(Op::kPow, {x, n[1]});
  const bool whole =
      core::is_integer(x.dtype()) &&
      (core::is_integer(n[1].dtype()) || (exponent && *exponent == std::floor(*exponent)));
  if (x.dtype() == DataType::kF64) unsupported("arithmetic on f64");
  const DataType type = whole ? DataType::kI64 : DataType::kF32;
  return cast(apply(Op::kPow, {cast(x, type), cast(n[1], type)}), x.dtype());
}

Results modulo(SourceNode& n) {
  const Var a = n[0];
  const Var b = n[1];
  if (!n.flag("fmod")) return apply(Op::kMod, {a, b});
  if (core::is_integer(a.dtype())) return a - a / b * b;
  const Var rest = apply(Op::kMod, {abs(a), abs(b)});
  return where(apply(Op::kLess, a, 0), apply(Op::kNeg, {rest}), rest);
}

Results is_inf(SourceNode& n) {
  const bool positive = n.flag("detect_positive", true);
  const bool negative = n.flag("detect_negative", true);
  if (positive && negative) return apply(Op::kIsInf, {n[0]});
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return apply(positive || negative ? Op::kEqual : Op::kGreater, n[0],
               negative ? -kInfinity : kInfinity);
}

Results clip(SourceNode& n) {
  const auto bound = [&](const char* name, std::size_t i) {
    const std::optional<float> value = n.find<float>(name);
    return value ? like(n[0], *value) : n.optional(i);
  };
  return apply(Op::kClip, {n[0], bound("min", 1), bound("max", 2)});
}

Results dropout(SourceNode& n) {
  n.ignore({"ratio", "seed"});
  const Var ratio = n.optional(1);
  const Var training = n.optional(2);
  if (training && training.number() != 0 && ratio.number() != 0) unsupported("training");
  if (!n.wants(1)) return n[0];
  return Vars{n[0], expand(scalar(n.net(), DataType::kBool, 1), shape_of(n[0]))};
}

void add_plain(Converters& table) {
  using enum ElementwiseOp;
  const std::initializer_list<std::pair<const char*, Op>> unary = {{"Abs", kAbs},
                                                                   {"Ceil", kCeil},
                                                                   {"Cos", kCos},
                                                                   {"Erf", kErf},
                                                                   {"Exp", kExp},
                                                                   {"Floor", kFloor},
                                                                   {"IsNaN", kIsNan},
                                                                   {"Log", kLog},
                                                                   {"Neg", kNeg},
                                                                   {"Not", kNot},
                                                                   {"Reciprocal", kReciprocal},
                                                                   {"Round", kRound},
                                                                   {"Sign", kSign},
                                                                   {"Sin", kSin},
                                                                   {"Sqrt", kSqrt},
                                                                   {"Tanh", kTanh}};
  for (const auto& entry : unary) {
    table[entry.first] = [op = entry.second](SourceNode& n) { return apply(op, {n[0]}); };
  }
  const std::initializer_list<std::pair<const char*, Op>> binary = {
      {"Add", kAdd},         {"And", kAnd},
      {"Div", kDiv},         {"Equal", kEqual},
      {"Greater", kGreater}, {"GreaterOrEqual", kGreaterEqual},
      {"Less", kLess},       {"LessOrEqual", kLessEqual},
      {"Mul", kMul},         {"Or", kOr},
      {"Sub", kSub},         {"Xor", kXor}};
  for (const auto& entry : binary) {
    table[entry.first] = [op = entry.second](SourceNode& n) { return apply(op, {n[0], n[1]}); };
  }
  table["Max"] = [](SourceNode& n) { return chain(kMax, n.all()); };
  table["Min"] = [](SourceNode& n) { return chain(kMin, n.all()); };
  table["Sum"] = [](SourceNode& n) { return chain(kAdd, n.all()); };
  table["Mean"] = [](SourceNode& n) {
    Vars terms = n.all();
    for (Var& term : terms) term = widened(term);
    return cast(apply(kDiv, chain(kAdd, terms), static_cast<double>(terms.size())), n[0].dtype());
  };
  table["Where"] = [](SourceNode& n) { return where(n[0], n[1], n[2]); };
  table["Tan"] = in_f32([](SourceNode&, Var x) { return apply(kSin, {x}) / apply(kCos, {x}); });
}

void add_activations(Converters& table) {
  table["Relu"] = [](SourceNode& n) {
    return core::is_integer(n[0]->dtype) ? apply(Op::kMax, n[0], 0)
                                         : activate(Activation::kRelu, n[0]);
  };
  table["Sigmoid"] = [](SourceNode& n) { return activate(Activation::kSigmoid, n[0]); };
  table["Gelu"] = [](SourceNode& n) { return gelu(n, n[0]); };
  table["Swish"] = in_f32(swish);
  table["GeGLU"] = in_f32([](SourceNode& n, Var x) { return gelu(n, x) * widened(n[1]); });
  table["SwiGLU"] = in_f32([](SourceNode& n, Var x) { return swish(n, x) * widened(n[1]); });
  table["PRelu"] = [](SourceNode& n) { return if_negative(n[0], n[0] * n[1]); };
  table["LeakyRelu"] =
      in_f32([](SourceNode& n, Var x) { return if_negative(x, x * n.number("alpha", 0.01F)); });
  table["Elu"] = in_f32(
      [](SourceNode& n, Var x) { return if_negative(x, (exp(x) + -1) * n.number("alpha", 1)); });
  table["Selu"] = in_f32([](SourceNode& n, Var x) {
    return if_negative(x, (exp(x) + -1) * n.number("alpha", 1.67326319F)) *
           n.number("gamma", 1.05070102F);
  });
  table["Celu"] = in_f32([](SourceNode& n, Var x) {
    const float alpha = n.number("alpha", 1);
    return if_negative(x, (exp(apply(Op::kDiv, x, alpha)) + -1) * alpha);
  });
  table["ThresholdedRelu"] = in_f32([](SourceNode& n, Var x) {
    return where(apply(Op::kGreater, x, n.number("alpha", 1)), x, like(x, 0));
  });
  table["HardSigmoid"] = in_f32([](SourceNode& n, Var x) {
    return unit_clip(x * n.number("alpha", 0.2F) + n.number("beta", 0.5F));
  });
  table["HardSwish"] =
      in_f32([](SourceNode&, Var x) { return x * unit_clip(x * (1.0 / 6) + 0.5); });
  table["Softplus"] = in_f32([](SourceNode&, Var x) { return softplus(x); });
  table["Softsign"] = in_f32([](SourceNode&, Var x) { return x / (abs(x) + 1); });
  table["Mish"] = in_f32([](SourceNode&, Var x) { return x * apply(Op::kTanh, {softplus(x)}); });
}

}  // namespace

void add_elementwise_converters(Converters& table) {
  add_plain(table);
  add_activations(table);
  table["Pow"] = power;
  table["Mod"] = modulo;
  table["IsInf"] = is_inf;
  table["Clip"] = clip;
  table["Dropout"] = dropout;
  // Both attributes are about 8-bit floats alone.
  table["Cast"] = [](SourceNode& n) {
    n.ignore({"saturate", "round_mode"});
    return cast(n[0], data_type_of(n.required<std::int64_t>("to")));
  };
  table["CastLike"] = [](SourceNode& n) {
    n.ignore({"saturate", "round_mode"});
    return cast(n[0], n[1].dtype());
  };
}

}  // namespace atb::graph::onnx
