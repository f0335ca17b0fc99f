#include "ops/device/reduce.h"

#include <algorithm>
#include <limits>
#include <type_traits>

#include "core/fail.h"
#include "core/shapes.h"
#include "core/types.h"
#include "ops/axes.h"
#include "ops/device/lines.h"

namespace atb::ops::device {
namespace {

using enum ReduceOp;

/// A longer line is reduced in pieces of this length, so that groups can share it.
constexpr std::int64_t kPiece = 16384;

DataType wide(DataType type) { return core::is_float(type) ? DataType::kF32 : DataType::kI64; }

bool finds_position(ReduceOp op) { return op == kArgMax || op == kArgMin; }

std::string_view function_of(ReduceOp op) {
  if (op == kSum || op == kMean) return "add";
  if (op == kProduct) return "mul";
  return op == kMax || op == kArgMax ? "max" : "min";
}

/// Gives the step "start", which is the result over no elements.
void pass_start(DeviceStep& step, std::string_view function, DataType type) {
  const auto start = [&]<class T>(T lowest, T highest) -> T {
    if (function == "add") return 0;
    if (function == "mul") return 1;
    return function == "max" ? lowest : highest;
  };
  if (core::is_float(type)) {
    step.real("start", static_cast<float>(start(-kInfinity, kInfinity)));
  } else if (type == DataType::kBool) {
    step.integer("start", start(0, 1));
  } else {
    core::visit_integer(type, [&]<class T>(std::type_identity<T>) {
      using Limits = std::numeric_limits<T>;
      step.integer("start", start(std::int64_t{Limits::min()}, std::int64_t{Limits::max()}));
    });
  }
}

Array fold_x(const LineGroup& lines, const Fold& how) {
  return lines.fold(how, 1, [&](const Line& line, const Scalar& i) {
    return std::vector<Scalar>{lines.at("x", line, i)};
  });
}

/// Records y = result(line), by one of each line's workers.
template <class F>
void store_results(Form& k, const LineGroup& lines, const F& result) {
  lines.for_lines([&](const Line& line) {
    if (const auto first = k.when(line.part == 0)) k["y"](line.number) = result(line);
  });
}

/// x is from as_lines. Only a mean has a divisor.
void add_pass(Builder& builder, ReduceOp op, std::string_view name, const Value& x,
              std::int64_t piece, std::int64_t divisor, const Value& y) {
  const bool real = core::is_float(x.dtype);
  LineStep step(builder, core::cat("reduce_", name, "_", x.dtype), x, piece);
  step.read_lines("x", x).write("y", y);
  // The mean of no integers is 0, and that of no floats is NaN.
  step.integer("divisor", real ? divisor : std::max<std::int64_t>(divisor, 1));
  pass_start(step, function_of(op), x.dtype);
  step.add_lines([&](Form& k, const LineGroup& lines) {
    const Scalar start = real ? k.real("start") : k.integer("start");
    Array results = fold_x(lines, {function_of(op), start, wide(x.dtype)});
    if (finds_position(op)) {
      const Scalar none = k.integer("length");
      results =
          lines.fold({"min", none, DataType::kI64}, 1, [&](const Line& line, const Scalar& i) {
            const Scalar value = lines.at("x", line, i);
            const Scalar equal = value == results(line.worker, 0);
            return std::vector{
                select(real ? equal | dsl::call("is_nan", {value}) : equal, i, none)};
          });
    }
    store_results(k, lines, [&](const Line& line) {
      const Scalar result = results(line.worker, 0);
      return op == kMean ? result / k.integer("divisor") : result;
    });
  });
}

}  // namespace

bool can_reduce(const Builder& builder, ReduceOp op, const Value& x) {
  if (!builder.on_device()) return false;
  return op != kMean || core::is_float(x.dtype) ||
         (x.dtype != DataType::kI64 && x.size() <= INT32_MAX);
}

void add_reduce(Builder& builder, ReduceOp op, std::string_view name, const Value& x, AxisSet axes,
                const Value& y) {
  Value source = as_lines(builder, x, axes);
  const std::int64_t length = source.shape[1];
  while (source.shape[1] > kPiece && !finds_position(op)) {
    const std::int64_t count = core::ceil_div(source.shape[1], kPiece);
    const Value pieces = builder.temporary(wide(x.dtype), {1, count, y.size()}, "pieces");
    add_pass(builder, op, name, source, kPiece, 1, pieces);
    source = pieces;
  }
  add_pass(builder, op, name, source, 0, length, y);
}

void add_pooling(Builder& builder, PoolingMode mode, std::string_view name, const Value& x,
                 const Value& offsets, const Value& y) {
  const bool mean = mode == PoolingMode::kMean;
  const bool one_row = mode == PoolingMode::kFirst || mode == PoolingMode::kLast;
  const std::int64_t tokens = x.shape[0];
  const std::int64_t count = y.shape[0];
  // Each sequence has a line for each column, of which it reads its own rows.
  const Value source = x.view({count, tokens, x.shape[1]}, {0, x.strides[0], x.strides[1]});
  LineStep step(builder, core::cat("pool_", name, "_", x.dtype), source, 0,
                one_row ? 1 : core::ceil_div(tokens, count));
  step.read_lines("x", source).write("y", y);
  Offsets::pass(step, "offsets", offsets, count, tokens);
  const auto rows = [&](Form& k, const Scalar& sequence) {
    Span all = Offsets(k, "offsets").span(sequence);
    if (!one_row) return all;
    const Scalar one = minimum(all.length, 1);
    return Span{mode == PoolingMode::kLast ? all.begin + all.length - one : all.begin, one};
  };
  const auto record = [&](Form& k, const LineGroup& lines) {
    lines.check(Offsets(k, "offsets"));
    const Array results = fold_x(lines, mean ? Fold{"add", 0} : Fold{"max", -kInfinity});
    store_results(k, lines, [&](const Line& line) {
      const Scalar result = results(line.worker, 0);
      return select(line.span.length == 0, 0, mean ? result / line.span.length : result);
    });
  };
  step.add_lines(record, rows);
}

// A worker takes a whole line, so the sums are in the cpu's order.
void add_cum_sum(Builder& builder, const CumSumParam& how, const Value& x, std::size_t axis,
                 const Value& y) {
  const auto in_order = [&](const Value& value) {
    const Value lines = as_lines(builder, value, AxisSet().set(axis));
    return how.reverse ? narrowed(lines, 1, lines.shape[1] - 1, lines.shape[1], -1) : lines;
  };
  const Value source = in_order(x);
  LineStep step(builder, core::cat("cum_sum_", x.dtype), source, 0, 1);
  step.read_lines("x", source).write_lines("y", in_order(y));
  step.integer("exclusive", how.exclusive ? 1 : 0);
  step.step().in_place = 1;
  step.add_lines([&](Form& k, const LineGroup& lines) {
    lines.for_lines([&](const Line& line) {
      const Array total = k.local("total", wide(x.dtype), {});
      total() = 0;
      lines.for_elements(line, [&](const Scalar& i) {
        const Scalar before = k.let(total(), "before");
        total() += lines.at("x", line, i);
        lines.at("y", line, i) = select(k.integer("exclusive") != 0, before, total());
      });
    });
  });
}

}  // namespace atb::ops::device
