#include "ops/gemm_problem.h"

#include <algorithm>
#include <vector>

namespace atb::ops {

using runtime::Value;

// Every axis of the output but N is a batch axis at first, and the innermost run of them that
// shares one B, and all else that goes with B's columns, becomes M.
gemm::Problem describe_problem(runtime::Values reads, const Value& output, std::int64_t depth) {
  using enum gemm::Read;
  const Value& a = reads[kA];
  const Value& b = reads[kB];
  const bool has_m = a.rank() > 1;
  const bool has_n = b.rank() > 1;
  const std::size_t outer_rank = output.rank() - (has_n ? 1 : 0);
  Dims outer = core::sub_dims(output.shape, 0, outer_rank);
  gemm::Problem problem{.n = has_n ? output.shape.back() : 1,
                        .k = depth,
                        .reads = std::vector<gemm::Matrices>(reads.size()),
                        .b_layout = b.layout};

  std::vector<gemm::Matrices*> described;
  std::vector<Dims> strides;
  const auto add = [&](gemm::Matrices& matrices, DataType dtype, const Dims& outer_strides) {
    matrices.dtype = dtype;
    described.push_back(&matrices);
    strides.push_back(outer_strides);
  };
  add(problem.reads[kA], a.dtype,
      core::broadcast_strides(core::sub_dims(a.shape, 0, a.rank() - 1),
                              core::sub_dims(a.strides, 0, a.rank() - 1), outer));

  const bool dense = b.layout == Layout::kStrided;
  const Dims b_batch = core::sub_dims(b.shape, 0, has_n ? b.rank() - 2 : 0);
  Dims b_strides = core::broadcast_strides(
      b_batch,
      dense ? core::sub_dims(b.strides, 0, b_batch.size()) : core::contiguous_strides(b_batch),
      core::sub_dims(outer, 0, outer_rank - (has_m ? 1 : 0)));
  if (has_m) b_strides.push_back(0);
  add(problem.reads[kB], b.dtype, b_strides);

  const auto add_like_output = [&](gemm::Matrices& matrices, const Value& value) {
    if (!value.present()) return;
    const Dims all = core::broadcast_strides(value.shape, value.strides, output.shape);
    matrices.col_stride = has_n ? all.back() : 0;
    add(matrices, value.dtype, core::sub_dims(all, 0, outer_rank));
  };
  for (const gemm::Read i : {kBias, kBZero, kScale}) add_like_output(problem.reads[i], reads[i]);
  const auto with_b = static_cast<std::ptrdiff_t>(strides.size());
  for (const gemm::Read i : {kAZero, kDZero}) add_like_output(problem.reads[i], reads[i]);
  for (std::size_t i = kFirstOperand; i < reads.size(); ++i)
    add_like_output(problem.reads[i], reads[i]);
  add_like_output(problem.d, output);

  core::coalesce(outer, strides);
  const bool has_rows = !outer.empty() && std::all_of(strides.begin() + 1, strides.begin() + with_b,
                                                      [](const Dims& s) { return s.back() == 0; });
  problem.m = has_rows ? outer.back() : 1;
  if (has_rows) outer.pop_back();
  problem.batch = outer;
  for (std::size_t i = 0; i < strides.size(); ++i) {
    if (has_rows) described[i]->row_stride = strides[i].back();
    described[i]->batch_strides = core::sub_dims(strides[i], 0, outer.size());
  }
  if (dense) {
    problem.reads[kB].row_stride = b.strides[b_batch.size()];
    problem.reads[kB].col_stride = has_n ? b.strides.back() : 1;
  }
  return problem;
}

}  // namespace atb::ops
