#include "runtime/expression_step.h"

#include <array>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "expr/program.h"
#include "expr/text.h"
#include "runtime/blocks.h"
#include "runtime/device_steps.h"

namespace atb::runtime {
namespace {

/// A longer text would swamp the table of steps in explain().
constexpr std::size_t kMaxNodesShown = 24;

struct Pass {
  expr::Program program;
  Planes shape;
  /// In bytes: each input's, and then the output's.
  std::vector<Planes> strides;

  void operator()(const Call& call) const {
    const std::size_t count = strides.size() - 1;
    for_each_block(call.parallel(), shape, static_cast<std::int64_t>(count),
                   [&](const Block& block) {
                     std::array<kernels::ConstTile, expr::kMaxInputs> inputs;
                     for (std::size_t i = 0; i < count; ++i) {
                       inputs[i] = {call.read(i) + block.offset(shape, strides[i]), strides[i].row};
                     }
                     const Planes& out = strides.back();
                     program.run(inputs.data(), {call.write() + block.offset(shape, out), out.row},
                                 block.rows, block.cols);
                   });
  }
};

[[noreturn]] void refuse_shapes(Values inputs) {
  std::string found;
  for (const Value& input : inputs) {
    if (input.present()) found += core::cat(found.empty() ? "" : " and ", describe(input));
  }
  core::refuse(found,
               " do not broadcast: counting from the last axis, their sizes must be equal or 1");
}

}  // namespace

TensorDesc infer_expression(const expr::Expr& expr, Values inputs) {
  std::vector<DataType> types;
  types.reserve(inputs.size());
  Dims shape;
  for (const Value& input : inputs) {
    types.push_back(input.dtype);
    if (!input.present()) continue;
    const std::optional<Dims> both = core::broadcast_shapes(shape, input.shape);
    if (!both) refuse_shapes(inputs);
    shape = *both;
  }
  return {expr::result_type(expr, types), shape};
}

std::string detail_of(const expr::Expr& expr) {
  const std::size_t nodes = expr.nodes().size();
  return nodes <= kMaxNodesShown ? ": " + expr::to_string(expr)
                                 : core::cat(": an expression of ", nodes, " nodes");
}

void add_expression(Builder& builder, const expr::Expr& expr, Values inputs, const Value& output) {
  if (output.size() == 0) return;
  if (builder.on_device() && forms_of(builder).add_expression(builder, expr, inputs, output))
    return;
  Dims shape = output.shape;
  std::vector<Dims> strides;
  strides.reserve(inputs.size() + 1);
  for (const Value& input : inputs) {
    strides.push_back(input.present() ? core::broadcast_strides(input.shape, input.strides, shape)
                                      : core::broadcast_strides({}, {}, shape));
  }
  strides.push_back(core::contiguous_strides(shape));
  core::coalesce(shape, strides);

  std::vector<expr::Operand> operands(inputs.size());
  std::uint32_t in_place = 0;
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    operands[i] = {inputs[i].dtype, shape.empty() ? 1 : strides[i].back()};
    if (inputs[i].present() && inputs[i].size() == output.size()) in_place |= 1U << i;
  }
  Pass pass{.program = {expr, operands, builder.isa()}, .shape = {shape, 1}, .strides = {}};
  pass.strides.reserve(strides.size());
  for (std::size_t i = 0; i < strides.size(); ++i) {
    const Value& value = i < inputs.size() ? inputs[i] : output;
    const std::int64_t bytes = value.present() ? core::element_bytes(value.dtype) : 0;
    for (std::int64_t& stride : strides[i]) stride *= bytes;
    pass.strides.emplace_back(strides[i], 0);
  }

  if (const std::string_view reason = pass.program.slow_reason(); !reason.empty()) {
    builder.note(core::cat("not vectorised: ", reason));
  }
  builder.add({
      .kernel = builder.kernel_name(core::cat("elementwise_", output.dtype)),
      .detail = detail_of(expr),
      .reads = {inputs.begin(), inputs.end()},
      .writes = {output},
      .in_place = in_place,
      .run = std::move(pass),
  });
}

}  // namespace atb::runtime
