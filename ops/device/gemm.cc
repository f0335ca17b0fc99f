#include "ops/device/gemm.h"

#include <algorithm>
#include <string>
#include <vector>

#include "core/fail.h"
#include "core/types.h"
#include "ops/device/cublas.h"
#include "ops/device/gemm_kernels.h"
#include "ops/gemm_problem.h"
#include "runtime/device_steps.h"

namespace atb::ops {
namespace {

using device::DeviceStep;
using device::Panels;
using runtime::Value;

/// Lesser ranks are padded to this one, so that they share a kernel.
constexpr std::size_t kUsualBatchRank = 2;

/// Passes the strides that ProductForm describes. Batch axes are numbered from the innermost.
class Strides {
 public:
  Strides(DeviceStep& step, const Dims& batch)
      : step_(step), rank_(std::max(batch.size(), kUsualBatchRank)) {
    pass_axes("batch", batch, 1);
    step.integer("matrices", core::element_count(batch));
  }

  std::size_t batch_rank() const { return rank_; }

  void pass_batch(const std::string& name, const Dims& strides) const {
    pass_axes(name + "_batch", strides, 0);
  }
  void pass(const std::string& name, const gemm::Matrices& matrices) const {
    if (matrices.dtype == DataType::kNone) return;
    pass_batch(name, matrices.batch_strides);
    step_.integer(name + "_row", matrices.row_stride).integer(name + "_col", matrices.col_stride);
  }

 private:
  void pass_axes(const std::string& name, const Dims& dims, std::int64_t padding) const {
    for (std::size_t axis = 0; axis < rank_; ++axis) {
      step_.integer(core::cat(name, axis),
                    axis < dims.size() ? dims[dims.size() - 1 - axis] : padding);
    }
  }

  DeviceStep& step_;
  std::size_t rank_;
};

Panels pass_b(DeviceStep& step, const Strides& strides, const Product& product,
              const gemm::Problem& problem) {
  gemm::Matrices b = problem.reads[gemm::kB];
  const bool packed = product.b.layout != Layout::kStrided;
  if (packed) {
    for (std::int64_t& stride : b.batch_strides) {
      stride *= core::ceil_div(problem.b_cols(), core::kPanelWidth);
    }
  }
  strides.pass_batch("b", b.batch_strides);
  if (packed) return Panels::packed(step, product.b);
  if (product.window) return Panels::patches(step, product.b, *product.window);
  return Panels::dense(step, product.b, problem.b_cols(), b.row_stride, b.col_stride);
}

/// OpenCL promises 1024 bytes of arguments, and each tensor takes an address and its strides.
bool has_room_for(std::size_t tensors, const gemm::Problem& problem, bool has_window) {
  const std::size_t words = 12 + (has_window ? 22 : 0) + problem.batch.size() +
                            tensors * (4 + std::max(problem.batch.size(), kUsualBatchRank));
  return 8 * words <= 1024;
}

}  // namespace

bool add_device_product(runtime::Builder& builder, const Product& product,
                        const runtime::Epilogue& epilogue, const Value& output) {
  if (!core::is_float(product.a.dtype) || !product.wishes.kernel.empty()) return false;
  std::vector<Value> reads = reads_of(product);
  const expr::Expr whole = whole_epilogue(product, output, epilogue, reads);
  const std::span<const Value> operands = std::span(reads).subspan(gemm::kFirstOperand);
  std::vector<DataType> types{DataType::kF32};
  for (const Value& operand : operands) types.push_back(operand.dtype);
  if (product.gated) types[1] = DataType::kF32;

  gemm::Problem problem = describe_problem(reads, output, product.a.shape.back());
  problem.gated = product.gated;
  problem.reads[gemm::kA].col_stride = product.a.strides.back();
  if (!compiler::device::can_compute(builder, whole, types) ||
      !has_room_for(operands.size() + 4, problem, product.window.has_value())) {
    return false;
  }

  const bool is_gemv =
      !product.window &&
      problem.m <= device::most_gemv_rows(runtime::accelerator_of(builder).traits());
  if (!is_gemv && add_cublas_product(builder, product, epilogue, output)) return true;
  DeviceStep step(builder, core::cat(product.window ? "conv_"
                                     : is_gemv      ? "gemv_"
                                                    : "gemm_",
                                     Panels::name_of(product.b)));
  step.integer("m", problem.m).integer("n", problem.n).integer("k", problem.k);
  const Strides strides(step, problem.batch);
  for (std::size_t i = 0; i < operands.size(); ++i) {
    step.read(device::operand_name(i + 1), operands[i]);
    strides.pass(device::operand_name(i + 1), problem.reads[gemm::kFirstOperand + i]);
  }
  const bool has_two_halves = product.gated && product.bias.present();
  step.read("a", product.a)
      .read("bias", has_two_halves ? product.bias.view({problem.b_cols()}, {1}) : product.bias)
      .write("d", output);
  strides.pass("a", problem.reads[gemm::kA]);
  strides.pass("bias", problem.reads[gemm::kBias]);
  strides.pass("d", problem.d);
  const device::ProductForm form{pass_b(step, strides, product, problem), strides.batch_rank(),
                                 whole, product.gated};

  step.variant(whole).variant(std::int64_t{product.gated});
  step.step().detail = detail_text(product);
  step.step().in_place = (1U << operands.size()) - 1;
  step.step().float_operations = 2.0 * static_cast<double>(output.size()) *
                                 static_cast<double>(problem.k) * (product.gated ? 2 : 1);
  step.add([&](device::Form& k) {
    is_gemv ? device::record_gemv(k, form) : device::record_gemm(k, form);
  });
  return true;
}

}  // namespace atb::ops
