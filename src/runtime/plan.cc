// The public face of a plan, and its text.
#include <algorithm>
#include <array>

#include "atb/operation.h"
#include "core/fail.h"
#include "runtime/operator.h"
#include "runtime/planning.h"

namespace atb {
namespace {

using runtime::Address;
using runtime::PlanData;
using runtime::PlannedStep;
using Row = std::array<std::string, 5>;

/// "12,386,304"
std::string with_commas(std::int64_t number) {
  std::string text = std::to_string(number);
  for (std::size_t at = text.size(); at > 3; at -= 3) text.insert(at - 3, 1, ',');
  return text;
}

std::string memory_text(const PlanData& plan, const PlannedStep& planned) {
  const Address& at = plan.addresses[planned.first_address + planned.step.reads.size()];
  if (at.base == Address::Base::kOutput) {
    return core::cat("output ", core::quote(plan.outputs[at.index].value.name));
  }
  if (at.base == Address::Base::kInput) {
    return core::cat("updates ", core::quote(plan.inputs[at.index].value.name));
  }
  if (planned.overwrites) {
    return core::cat("in place of ", core::quote(planned.step.reads[*planned.overwrites].name));
  }
  const std::string device =
      plan.back_ends.empty() ? "" : to_string(plan.device_of(at.index)) + " ";
  return core::cat(device, "workspace+", at.offset);
}

std::string table_text(const std::vector<Row>& rows) {
  std::array<std::size_t, std::tuple_size_v<Row>> widths{};
  for (const Row& row : rows) {
    // One long cell pushes its own row out rather than widen every other.
    for (std::size_t i = 0; i < row.size(); ++i) {
      widths[i] = std::max(widths[i], std::min<std::size_t>(row[i].size(), 72));
    }
  }
  std::string text;
  for (const Row& row : rows) {
    text.append(widths[0] - row[0].size(), ' ').append(row[0]).append("  ");
    for (std::size_t i = 1; i + 1 < row.size(); ++i) {
      text.append(row[i]).append(widths[i] - std::min(widths[i], row[i].size()) + 2, ' ');
    }
    text.append(row.back()).append("\n");
  }
  return text;
}

}  // namespace

std::size_t Plan::workspace_bytes() const noexcept {
  return data_ ? static_cast<std::size_t>(data_->workspace_bytes) : 0;
}

std::size_t Plan::workspace_lower_bound() const noexcept {
  return data_ ? static_cast<std::size_t>(data_->lower_bound_bytes) : 0;
}

std::vector<TensorDesc> Plan::outputs() const {
  std::vector<TensorDesc> descs;
  if (!data_) return descs;
  for (const auto& slot : data_->outputs) descs.push_back({slot.value.dtype, slot.value.shape});
  return descs;
}

std::vector<std::string> Plan::kernels() const {
  std::vector<std::string> names;
  if (!data_) return names;
  for (const PlannedStep& planned : data_->steps) names.push_back(planned.step.kernel);
  return names;
}

std::string Plan::explain() const { return data_ ? runtime::explain(*data_) : "an empty plan\n"; }

std::string runtime::explain(const PlanData& plan) {
  std::vector<Row> rows{{"step", "kernel", "covers", "output", "memory"}};
  for (const PlannedStep& planned : plan.steps) {
    const runtime::Step& step = planned.step;
    const std::string covers =
        core::escape(core::cat(planned.origin.covers, step.detail, planned.origin.epilogue));
    rows.push_back({core::cat(planned.joins ? "+" : "", rows.size() - 1), step.kernel, covers,
                    to_string(step.writes[0].shape), memory_text(plan, planned)});
  }
  std::string text = table_text(rows);
  for (const auto& lines : plan.borrowed_notes) {
    for (const std::string& line : lines) text.append(line).append("\n");
  }
  for (const std::string& line : plan.notes) text.append(line).append("\n");
  if (plan.isa == core::Isa::kPortable) {
    text += "slow kernels: the portable ones are in use, which have no vector instructions\n";
  }
  if (std::ranges::any_of(plan.steps, &PlannedStep::joins)) {
    text += "a step with + runs at once with the one before, on another thread\n";
  }
  for (const auto& [device, bytes] : plan.back_ends) {
    if (bytes == 0) continue;
    text +=
        core::cat("the context holds ", with_commas(bytes), " bytes on ", to_string(device), "\n");
  }
  return text + core::cat("workspace ", with_commas(plan.workspace_bytes), " bytes (lower bound ",
                          with_commas(plan.lower_bound_bytes), "; without reuse ",
                          with_commas(plan.unshared_bytes), ")\n");
}

}  // namespace atb
