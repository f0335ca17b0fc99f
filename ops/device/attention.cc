#include "ops/device/attention.h"

#include <array>

#include "core/fail.h"
#include "core/shapes.h"
#include "ops/device/attention_tiles.h"
#include "ops/device/tensor_core_attention.h"
#include "runtime/device_steps.h"

namespace atb::ops::device {
namespace {

/// The rows of k and v.
class DenseKeys final : public Keys {
 public:
  explicit DenseKeys(const AttentionProblem& problem) : problem_(problem) {}

  void pass(DeviceStep& step) const override {
    Offsets::pass(step, "kv_offsets", problem_.kv_offsets, problem_.sequences, problem_.keys);
    const std::int64_t length = problem_.padded ? problem_.keys / problem_.sequences : 0;
    pass_heads(step, "k", problem_.k, length);
    pass_heads(step, "v", problem_.v, length);
    const Value& mask = problem_.mask;
    if (!mask.present()) return;
    const auto most = [](std::int64_t size) { return size == 1 ? core::kMaxTensorBytes : size; };
    step.integer("mask_queries", most(mask.shape[2])).integer("mask_keys", most(mask.shape[3]));
    const std::string under = core::cat(" of a sequence under mask ", core::quote(mask.name));
    step.check("queries_fit", "the number of queries" + under);
    step.check("keys_fit", "the number of keys" + under);
  }

  std::int64_t key_step() const override { return 1; }

  Span span(Form& k, const Scalar& sequence, const Scalar& queries) const override {
    Span keys = Offsets(k, "kv_offsets").span(sequence);
    if (k.has("mask")) {
      const Scalar queries_fit = k.within("queries_fit", queries, 0, k.integer("mask_queries"));
      const Scalar keys_fit = k.within("keys_fit", keys.length, 0, k.integer("mask_keys"));
      keys.length = k.let(select(queries_fit & keys_fit, keys.length, 0), "length");
    }
    return keys;
  }

  void check(Form& k, const Scalar& group) const override {
    Offsets(k, "kv_offsets").check(group, Tile::kWorkers);
  }

  KeyPlace locate(Form& k, const Scalar& sequence, const Scalar& kv_head,
                  const Scalar& row) const override {
    return {place_of(k, "k", sequence, row, kv_head), place_of(k, "v", sequence, row, kv_head)};
  }

 private:
  const AttentionProblem& problem_;
};

}  // namespace

bool can_attend(const Builder& builder, std::int64_t sequences, const expr::Expr* hook) {
  if (!builder.on_device() || sequences == 0) return false;
  constexpr DataType kF32 = DataType::kF32;
  constexpr std::array kHookInputs{kF32, kF32, kF32, kF32};
  return runtime::accelerator_of(builder).traits().local_bytes >= Tile::kLocalBytes &&
         (hook == nullptr || compiler::device::can_compute(builder, *hook, kHookInputs));
}

void add_attention(Builder& builder, const AttentionProblem& problem) {
  if (add_tensor_core_attention(builder, problem)) return;
  add_attention_tiles(builder, core::cat("attention_", problem.y.dtype), problem,
                      DenseKeys(problem), core::kMaxTensorBytes);
}

}  // namespace atb::ops::device
