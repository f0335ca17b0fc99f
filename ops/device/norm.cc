#include "ops/device/norm.h"

#include <array>
#include <optional>

#include "core/fail.h"
#include "ops/device/lines.h"

namespace atb::ops::device {
namespace {

/// Squares are also summed in these units, for a line whose own overflow or vanish in f32.
constexpr double kForLarge = 0x1p-80;
constexpr double kForSmall = 0x1p90;

Scalar square(const Scalar& x) { return x * x; }

void record_norm(Form& k, const LineGroup& lines, NormKind kind) {
  const bool centred = kind == NormKind::kLayer;
  const Scalar epsilon = k.real("epsilon");
  const Scalar share = k.real("share");
  const auto input = [&](const Line& line, const Scalar& i) {
    const Scalar x = lines.at("x", line, i);
    return k.has("residual") ? x + lines.at("residual", line, i) : x;
  };

  // A mean far from 0 has a rounding error that is large beside the spread. So it is held in two
  // parts: a rough mean, and the mean of what is left once that is taken off.
  std::optional<Array> rough;
  if (centred) {
    rough = lines.fold({"add", 0}, 1, [&](const Line& line, const Scalar& i) {
      return std::vector{input(line, i) * share};
    });
  }
  const auto shifted = [&](const Line& line, const Scalar& x) {
    return rough ? x - (*rough)(line.worker, 0) : x;
  };
  const Array sums =
      lines.fold({"add", 0}, centred ? 4 : 3, [&](const Line& line, const Scalar& i) {
        const Scalar x = k.let(shifted(line, input(line, i)));
        return std::vector{square(x), square(x * kForLarge), square(x * kForSmall), x * share};
      });

  lines.for_lines([&](const Line& line) {
    const auto sum = [&](int term) -> Scalar { return sums(line.worker, term); };
    const Scalar plain = kind == NormKind::kL2 ? sum(0) : sum(0) * share + epsilon;
    const auto choose = [&](const Scalar& usual, const Scalar& large, const Scalar& small) {
      return k.let(select(plain > 0x1p120, large, select(plain < 0x1p-100, small, usual)));
    };
    const Scalar unit = choose(1.0, kForLarge, kForSmall);
    const Scalar squares = choose(sum(0), sum(1), sum(2));
    const Scalar variance =
        centred ? maximum(squares * share - square(sum(3) * unit), 0) : squares * share;
    const Scalar scale =
        k.let(1 / (kind == NormKind::kL2 ? maximum(sqrt(squares), epsilon * unit)
                                         : sqrt(variance + epsilon * unit * unit)));
    lines.for_elements(line, [&](const Scalar& i) {
      const Scalar x = k.let(input(line, i));
      if (k.has("sum")) lines.at("sum", line, i) = x;
      Scalar y = (centred ? shifted(line, x) - sum(3) : x) * unit * scale;
      if (k.has("weight")) y = y * lines.at("weight", line, i);
      if (k.has("bias")) y = y + lines.at("bias", line, i);
      lines.at("y", line, i) = y;
    });
  });
}

}  // namespace

void add_norm(Builder& builder, const NormProblem& problem) {
  constexpr std::array kFamilies{"layer_norm_", "rms_norm_", "l2_normalize_"};
  const NormKind kind = problem.kind;
  const AxisSet axes = (kind == NormKind::kL2 ? AxisSet(1) : ~AxisSet()) << problem.axis;
  const Value x = as_lines(builder, problem.x, axes);
  const auto spread = [&](const Value& value) {
    if (!value.present()) return value;
    const Dims row = core::sub_dims(problem.x.shape, problem.axis, problem.x.rank());
    return as_lines(builder, value.broadcast_to(row), ~AxisSet()).broadcast_to(x.shape);
  };
  LineStep step(builder, core::cat(kFamilies.at(static_cast<std::size_t>(kind)), x.dtype), x);
  step.read_lines("x", x)
      .read_lines("residual", as_lines(builder, problem.residual, axes))
      .read_lines("weight", spread(problem.weight))
      .read_lines("bias", spread(problem.bias))
      .write_lines("y", as_lines(builder, problem.y, axes))
      .write_lines("sum", as_lines(builder, problem.sum, axes))
      .real("epsilon", problem.epsilon)
      .real("share", static_cast<float>(1 / static_cast<double>(x.shape[1])));
  if (problem.residual.present()) step.step().detail = " + residual";
  step.step().in_place = problem.residual.present() ? 0b11U : 0b01U;
  step.add_lines([&](Form& k, const LineGroup& lines) { record_norm(k, lines, kind); });
}

void add_softmax(Builder& builder, const Value& x, std::size_t axis, bool log, const Value& y) {
  if (y.size() == 0) return;
  const AxisSet axes = AxisSet().set(axis);
  const Value source = as_lines(builder, x, axes);
  LineStep step(builder, core::cat(log ? "log_softmax_" : "softmax_", x.dtype), source);
  step.read_lines("x", source).write_lines("y", as_lines(builder, y, axes));
  step.step().in_place = 1;
  step.add_lines([&](Form& /*k*/, const LineGroup& lines) {
    const Array highest =
        lines.fold({"max", -kInfinity}, 1, [&](const Line& line, const Scalar& i) {
          return std::vector<Scalar>{lines.at("x", line, i)};
        });
    const auto gap = [&](const Line& line, const Scalar& i) {
      const Scalar top = highest(line.worker, 0);
      return lines.at("x", line, i) - select(top == -kInfinity, 0, top);
    };
    const Array totals = lines.fold({"add", 0}, 1, [&](const Line& line, const Scalar& i) {
      return std::vector{exp(gap(line, i))};
    });
    lines.for_lines([&](const Line& line) {
      // It is at least 1, unless all of the line is −∞.
      const Scalar total = maximum(totals(line.worker, 0), 1);
      lines.for_elements(line, [&](const Scalar& i) {
        lines.at("y", line, i) = log ? gap(line, i) - dsl::log(total) : exp(gap(line, i)) / total;
      });
    });
  });
}

}  // namespace atb::ops::device
