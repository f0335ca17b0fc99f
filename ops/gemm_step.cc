#include "ops/gemm_step.h"

#include <array>
#include <utility>

#include "core/fail.h"
#include "gemm/gemm.h"
#include "ops/infer/activation.h"
#include "ops/param_fields.h"
#include "runtime/copy_steps.h"

namespace atb::ops {
namespace {

using runtime::Builder;
using runtime::Value;

/// Step::reads holds a, b and the bias, and then the epilogue's operands.
constexpr std::size_t kFirstOperand = 3;

/// The product's own activation, residual and rounding, followed by `then`. Appends the operands
/// that it reads to `reads`.
expr::Expr whole_epilogue(const Product& product, DataType dtype, const runtime::Epilogue& then,
                          std::vector<Value>& reads) {
  expr::Expr expr;
  const auto operand = [&](const Value& value) {
    reads.push_back(value);
    return expr.input(reads.size() - kFirstOperand);
  };
  std::vector<expr::Id> inputs{expr.input(0)};
  for (const Value& value : then.operands) inputs.push_back(operand(value));
  expr::Id result = apply_activation(expr, product.activation, inputs[0]);
  if (product.residual.present()) {
    result =
        expr.apply(expr::Op::kAdd, {result, expr.cast(operand(product.residual), DataType::kF32)});
  }
  if (dtype != DataType::kF32) result = expr.cast(result, dtype);
  inputs[0] = result;
  if (then.expr != nullptr) expr.splice(*then.expr, inputs);
  return expr;
}

/// Describes the tensors in `reads` as batches of matrices. Every axis of the output but N is a
/// batch axis at first, and the innermost run of them that shares one B becomes M.
gemm::Problem describe_problem(std::span<const Value> reads, const Value& output) {
  const Value& a = reads[0];
  const Value& b = reads[1];
  const bool has_m = a.rank() > 1;
  const bool has_n = b.rank() > 1;
  const std::size_t outer_rank = output.rank() - (has_n ? 1 : 0);
  Dims outer = core::sub_dims(output.shape, 0, outer_rank);
  const auto outer_strides = [&](const Value& value, std::size_t rank, const Dims& to) {
    return core::broadcast_strides(core::sub_dims(value.shape, 0, rank),
                                   core::sub_dims(value.strides, 0, rank), to);
  };

  gemm::Problem problem{.n = has_n ? output.shape.back() : 1,
                        .k = a.shape.back(),
                        .b = {.dtype = b.dtype},
                        .b_layout = b.layout,
                        .d_type = output.dtype};
  std::vector<Dims> strides{outer_strides(a, a.rank() - 1, outer)};
  const std::size_t b_batch_rank = has_n ? b.rank() - 2 : 0;
  strides.push_back(
      outer_strides(b, b_batch_rank, core::sub_dims(outer, 0, outer_rank - (has_m ? 1 : 0))));
  if (has_m) strides[1].push_back(0);
  if (b.layout == Layout::kStrided) {
    problem.b.row_stride = b.strides[b_batch_rank];
    problem.b.col_stride = has_n ? b.strides.back() : 1;
  }
  for (const Value& operand : reads.subspan(kFirstOperand)) {
    const Dims all = core::broadcast_strides(operand.shape, operand.strides, output.shape);
    strides.push_back(core::sub_dims(all, 0, outer_rank));
    problem.operands.push_back({.dtype = operand.dtype, .col_stride = has_n ? all.back() : 0});
  }

  core::coalesce(outer, strides);
  const bool has_rows = !outer.empty() && strides[1].back() == 0;
  problem.m = has_rows ? outer.back() : 1;
  if (has_rows) outer.pop_back();
  problem.batch = outer;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    gemm::Matrices& matrices = i == 0 ? problem.a : i == 1 ? problem.b : problem.operands[i - 2];
    if (has_rows && i != 1) matrices.row_stride = strides[i].back();
    matrices.batch_strides = core::sub_dims(strides[i], 0, outer.size());
  }
  return problem;
}

std::string detail_text(const Product& product) {
  std::string text;
  if (product.bias.present()) text += " + bias";
  if (product.activation != Activation::kNone) {
    text += " + " + std::get<std::string>(Field<Activation>::get(product.activation));
  }
  if (product.residual.present()) text += " + residual";
  return text;
}

}  // namespace

Value transposed(const Value& value) {
  if (value.rank() < 2 || value.layout == Layout::kPacked) return value;
  Value result = value.view(value.shape, value.strides);
  std::swap(result.shape[value.rank() - 2], result.shape.back());
  std::swap(result.strides[value.rank() - 2], result.strides.back());
  return result;
}

void add_product(Builder& builder, const Product& product, const runtime::Epilogue& epilogue,
                 const Value& output) {
  if (output.size() == 0) return;
  const DataType dtype = product.a.dtype;
  Value a = converted(builder, product.a, DataType::kF32, "GEMM computes in f32");
  if (a.shape.back() > 1 && a.strides.back() != 1) {
    a = contiguous(builder, a, "GEMM reads it along K, where its elements are not adjacent");
  }
  const Value bias =
      contiguous(builder, converted(builder, product.bias, DataType::kF32, "GEMM computes in f32"),
                 "GEMM reads a contiguous bias");

  runtime::Step step{
      .detail = detail_text(product), .reads = {a, product.b, bias}, .writes = {output}};
  const expr::Expr expr = whole_epilogue(product, dtype, epilogue, step.reads);
  gemm::Problem problem = describe_problem(step.reads, output);
  if (expr.nodes().size() > 1) problem.epilogue = &expr;
  gemm::Gemm gemm(std::move(problem), builder.isa(), builder.threads());

  if (product.b.layout != Layout::kPacked) {
    builder.note(core::cat("packs ", describe(product.b), " on each call: it is dense; a graph's ",
                           "constant or the result of pack_weight is packed once"));
  } else if (gemm.stages_b()) {
    builder.note(core::cat("widens ", describe(product.b), " from ", product.b.dtype,
                           " to f32 on each call, block by block"));
  }
  if (!gemm.slow_reason().empty()) builder.note(core::cat("slow kernel: ", gemm.slow_reason()));
  step.kernel = gemm.kernel_name();
  step.scratch_bytes = gemm.scratch_bytes();
  step.in_place = ~0U << kFirstOperand;
  step.run = [gemm = std::move(gemm), count = step.reads.size()](const runtime::Call& call) {
    std::array<const std::byte*, expr::kMaxInputs> operands{};
    for (std::size_t i = kFirstOperand; i < count; ++i) operands[i - kFirstOperand] = call.read(i);
    gemm.run(
        {call.read<float>(0), call.read(1), call.read<float>(2), operands.data(), call.write()},
        call.parallel());
  };
  builder.add(std::move(step));
}

}  // namespace atb::ops
