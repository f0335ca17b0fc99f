#include "atb/inspect.h"
#include "core/fail.h"
#include "runtime/step_observer.h"

namespace atb {
namespace {

class Reporter final : public runtime::StepObserver {
 public:
  Reporter(const runtime::PlanData& plan, const std::function<void(const FinishedStep&)>& observer)
      : plan_(plan), observer_(observer) {}

  void before_step() override { step_.start = std::chrono::steady_clock::now(); }

  void after_step(std::size_t index, const runtime::Call& call) override {
    step_.end = std::chrono::steady_clock::now();
    step_.index = index;
    step_.written.clear();
    const std::vector<runtime::Value>& writes = plan_.steps[index].step.writes;
    for (std::size_t i = 0; i < writes.size(); ++i) {
      if (!writes[i].present()) continue;
      step_.written.emplace_back(writes[i].dtype, writes[i].shape, call.write(i),
                                 TensorOptions{.strides = writes[i].strides, .read_only = true});
    }
    observer_(step_);
  }

 private:
  const runtime::PlanData& plan_;
  const std::function<void(const FinishedStep&)>& observer_;
  FinishedStep step_;
};

}  // namespace

void execute_observed(const Plan& plan, const TensorPack& pack, const Buffer& workspace,
                      const Context& context,
                      const std::function<void(const FinishedStep&)>& observer) {
  const runtime::PlanData* const data = plan.implementation();
  if (data == nullptr) core::refuse("execute_observed: the plan is empty; use one from setup");
  if (!observer) core::refuse("execute_observed: the observer is empty");
  core::on_behalf_of(data->op->info().type, [&] {
    Reporter reporter(*data, observer);
    runtime::run_plan(*data, {pack.inputs, pack.outputs}, workspace, context.state(), reporter);
  });
}

}  // namespace atb
