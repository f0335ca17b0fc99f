#include "ops/score_hook.h"

#include <array>
#include <limits>

#include "core/fail.h"
#include "expr/program.h"
#include "expr/text.h"

namespace atb::ops {
namespace {

class ProgramHook final : public kernels::ScoreHook {
 public:
  explicit ProgramHook(expr::Program program) : program_(std::move(program)) {}

  void apply(kernels::Tile scores, const Positions& positions, std::int64_t rows,
             std::int64_t cols) const override {
    const std::array<kernels::ConstTile, 4> inputs{
        {{scores.data, scores.row_bytes}, positions.head, positions.query, positions.key}};
    program_.run(inputs.data(), scores, rows, cols);
  }

 private:
  expr::Program program_;
};

expr::Expr read_hook(std::string_view param, const std::string& text, DataType wanted) {
  return core::on_behalf_of(param, [&] {
    expr::Expr hook = expr::parse(text, hook_inputs());
    const DataType type =
        expr::result_type(hook, std::vector(hook_inputs().size(), DataType::kF32));
    if (type != wanted) core::refuse("it gives ", type, ", but must give ", wanted);
    return hook;
  });
}

}  // namespace

std::vector<std::string> hook_inputs() { return {"score", "head", "query", "key"}; }

Hooks::Hooks(const std::string& score_hook, const std::string& mask_hook) {
  if (score_hook.empty() && mask_hook.empty()) return;
  expr::Expr both;
  std::array inputs{both.input(0), both.input(1), both.input(2), both.input(3)};
  if (!score_hook.empty())
    inputs[0] = both.splice(read_hook("score_hook", score_hook, DataType::kF32), inputs);
  if (!mask_hook.empty()) {
    const expr::Id attends =
        both.splice(read_hook("mask_hook", mask_hook, DataType::kBool), inputs);
    const expr::Id hidden = both.constant(-std::numeric_limits<double>::infinity(), DataType::kF32);
    inputs[0] = both.apply(expr::Op::kWhere, {attends, inputs[0], hidden});
  }
  if (inputs[0] != both.result()) both.apply(expr::Op::kNarrow, {inputs[0]});
  if (both.nodes().size() > expr::kMaxNodes) {
    core::fail(ErrorCode::kLimitExceeded, "the hooks have more than ", expr::kMaxNodes,
               " operations together");
  }
  expr_ = std::move(both);
}

std::shared_ptr<const kernels::ScoreHook> Hooks::prepare(Columns columns, core::Isa isa) const {
  if (!expr_) return nullptr;
  const std::int64_t by_key = columns == Columns::kKeys ? 1 : 0;
  constexpr DataType kF32 = DataType::kF32;
  const std::array<expr::Operand, 4> operands{
      {{kF32, 1}, {kF32, 0}, {kF32, 1 - by_key}, {kF32, by_key}}};
  return std::make_shared<ProgramHook>(expr::Program(*expr_, operands, isa));
}

}  // namespace atb::ops
