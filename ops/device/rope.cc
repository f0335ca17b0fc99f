#include "ops/device/rope.h"

#include "core/fail.h"
#include "ops/device/lines.h"

namespace atb::ops::device {

// The angle is rounded to f32, as on the cpu. A device's sin and cos reduce any angle exactly.
void add_rope_table(Builder& builder, const Value& positions, const Value& frequencies,
                    float amplitude, const Value& table) {
  DeviceStep step(builder, "rope_table_f32");
  step.read("positions", positions).read("frequencies", frequencies).write("table", table);
  step.integer("stride", positions.strides[0]).integer("pairs", frequencies.size());
  step.integer("count", table.size() / 2).real("amplitude", amplitude);
  step.add([](Form& k) {
    const Scalar pairs = k.integer("pairs");
    for_items(k, k.integer("count"), [&](const Scalar& i) {
      const Scalar row = k.let(i / pairs, "row");
      const Scalar start = k.let(row * pairs, "start");
      const Scalar position = k["positions"](row * k.integer("stride"));
      const Scalar angle = k.let(position * k["frequencies"](i - start), "angle");
      k["table"](i + start) = dsl::call("cos", {angle}) * k.real("amplitude");
      k["table"](i + start + pairs) = dsl::call("sin", {angle}) * k.real("amplitude");
    });
  });
}

void add_rope(Builder& builder, const RopeProblem& problem) {
  if (problem.y.size() == 0) return;
  const Value& table = problem.table;
  const Value& positions = problem.positions;
  const Value x = heads_as_lines(builder, problem.x, problem.heads, problem.head_size);
  LineStep step(builder, core::cat("rope_", x.dtype), x);
  step.read_lines("x", x)
      .write_lines("y", heads_as_lines(builder, problem.y, problem.heads, problem.head_size))
      .read("table", table)
      .read("positions", positions)
      .integer("table_rows", table.shape[0])
      .integer("table_row", table.strides[0])
      .integer("table_step", table.strides[1])
      .integer("pairs", table.shape[1] / 2)
      .integer("positions_step", positions.present() ? positions.strides[0] : 0)
      .check("row", index_in(positions))
      .variant(problem.interleaved ? 1 : 0);
  step.add_lines([&](Form& k, const LineGroup& lines) {
    const Scalar pairs = k.integer("pairs");
    const auto rotate = [&](const Line& line, const Scalar& row) {
      const auto entry = [&](const Scalar& column) -> Scalar {
        return k["table"](row * k.integer("table_row") + column * k.integer("table_step"));
      };
      lines.for_elements(line, [&](const Scalar& i) {
        const Array y = k.local("rotated", DataType::kF32, {});
        y() = lines.at("x", line, i);
        if (const auto rotated = k.when(i < 2 * pairs)) {
          const Scalar second = problem.interleaved ? i % 2 == 1 : i >= pairs;
          const Scalar gap = problem.interleaved ? Scalar(1) : pairs;
          const Scalar pair = k.let(problem.interleaved ? i / 2 : select(second, i - pairs, i));
          const Scalar other = lines.at("x", line, select(second, i - gap, i + gap));
          y() = y() * entry(pair) + select(second, other, -other) * entry(pairs + pair);
        }
        lines.at("y", line, i) = y();
      });
    };
    lines.for_lines([&](const Line& line) {
      if (!k.has("positions")) return rotate(line, line.outer);
      at_index(k, "row", k["positions"](line.outer * k.integer("positions_step")),
               k.integer("table_rows"), [&](const Scalar& row) { rotate(line, row); });
    });
  });
}

}  // namespace atb::ops::device
