#include "runtime/step_work.h"

#include <algorithm>

#include "gemm/problem.h"

namespace atb::runtime {
namespace {

double count(const Value& value) { return static_cast<double>(value.size()); }

double distinct_bytes(const Value& value) {
  if (!value.present()) return 0;
  Dims shape = value.shape;
  for (std::size_t axis = 0; axis < value.strides.size(); ++axis) {
    if (value.strides[axis] == 0) shape[axis] = std::min<std::int64_t>(shape[axis], 1);
  }
  return static_cast<double>(core::checked_bytes(value.dtype, shape, value.layout));
}

double distinct_bytes(Values values) {
  double total = 0;
  for (const Value& value : values) total += distinct_bytes(value);
  return total;
}

void count_product(const Step& step, PlanStep& to) {
  const Value& a = step.reads[gemm::kA];
  const Value& b = step.reads[gemm::kB];
  const Value& d = step.writes[0];
  // A packed B is [N, K], where N is twice D's width if it is gated. Then A may be in any form.
  const bool packed = b.layout != Layout::kStrided;
  const std::int64_t each_row =
      packed ? b.shape[b.rank() - 2] * b.shape.back() : a.shape.back() * d.shape.back();
  const bool floats = a.dtype == DataType::kF32 || step.kernel.find("_fast_") != std::string::npos;
  const std::int64_t rows = d.size() / d.shape.back();
  (floats ? to.float_operations : to.integer_operations) =
      2 * static_cast<double>(rows) * static_cast<double>(each_row);
}

void count_attention(const Step& step, PlanStep& to) {
  const Value& q = step.reads[0];
  const Value& k = step.reads[1];
  const Value& offsets = step.reads[3];
  const double sequences = offsets.present() ? std::max(count(offsets) - 1, 1.0) : 1;
  const double keys = static_cast<double>(k.shape[k.rank() == 4 ? 1 : 0]) / sequences;
  to.float_operations = 2 * keys * (count(q) + count(step.writes[0]));
}

}  // namespace

void count_work(const Step& step, PlanStep& to) {
  double read = distinct_bytes(step.reads);
  double written = distinct_bytes(step.writes);
  const std::string& kernel = step.kernel;
  if (kernel.starts_with("gemm_")) {
    count_product(step, to);
  } else if (kernel.starts_with("attention_")) {
    count_attention(step, to);
  } else if (kernel.starts_with("gather_")) {
    read = std::min(read, written);  // Only some rows of the table.
  } else if (kernel.starts_with("cache_write_") || kernel.starts_with("update_rows_")) {
    written = std::min(read, written);
  }
  to.bytes = read + written;
}

}  // namespace atb::runtime
