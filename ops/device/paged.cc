#include "ops/device/paged.h"

#include <algorithm>
#include <array>
#include <optional>

#include "core/fail.h"
#include "ops/axes.h"
#include "ops/device/attention_tiles.h"
#include "ops/device/lines.h"

namespace atb::ops::device {
namespace {

using kernels::kGroupTokens;

constexpr std::int64_t kScaleBytes = sizeof(float);

bool has_scales(const PagedCache& paged) { return paged.cache.dtype == DataType::kI8; }

/// The most tokens that a sequence can have.
std::int64_t capacity_of(const PagedCache& paged) {
  const std::int64_t page_tokens = paged.format.page_tokens;
  const std::int64_t width = paged.page_table.shape[1];
  return width > INT32_MAX / page_tokens ? INT32_MAX : width * page_tokens;
}

double token_bytes(const PagedCache& paged) {
  return static_cast<double>(paged.cache.shape[1] * stride_bytes(paged.cache, 2));
}

void pass_pages(DeviceStep& step, const PagedCache& paged) {
  const Value& cache = paged.cache;
  step.read("page_table", paged.page_table).read("lengths", paged.lengths);
  step.integer("pages", cache.shape[0]).integer("page_tokens", paged.format.page_tokens);
  step.integer("page_stride", cache.strides[0]).integer("head_stride", cache.strides[1]);
  step.integer("token_width", paged.format.width()).integer("padded", paged.format.padded_size());
  step.integer("table_width", paged.page_table.shape[1]).integer("capacity", capacity_of(paged));
  step.check("page", core::cat("a page in page_table ", core::quote(paged.page_table.name)));
  step.check("length", core::cat("a length in lengths ", core::quote(paged.lengths.name),
                                 ", which counts the new tokens,"));
}

/// With its new tokens. It is 0 if there are none, or if it is bad.
Scalar length_of(Form& k, const Scalar& sequence, const Scalar& added) {
  const Scalar length = k.let(select(added > 0, k["lengths"](sequence), 0), "length");
  return k.let(select(k.within("length", length, added, k.integer("capacity")), length, 0));
}

/// Where one head of one token lies. For a bad page, that is in page 0.
struct Slot {
  Scalar valid;
  std::array<Scalar, 2> elements;  ///< The first of the key, and of the value.
  std::array<Scalar, 2> scales;    ///< In the array "scales".
};

Slot slot_of(Form& k, const Scalar& sequence, const Scalar& head, const Scalar& position) {
  const Scalar padded = k.integer("padded");
  const Scalar entry = k.let(position / k.integer("page_tokens"), "entry");
  const Scalar page = k.let(k["page_table"](sequence * k.integer("table_width") + entry), "page");
  const Scalar valid = k.within("page", page, 0, k.integer("pages") - 1);
  const Scalar lane = k.let(position % kGroupTokens, "lane");
  const Scalar first = position - entry * k.integer("page_tokens") - lane;
  const Scalar group = k.let(select(valid, page, 0) * k.integer("page_stride") +
                             head * k.integer("head_stride") + first * k.integer("token_width"));
  const Scalar scale = (group + 2 * kGroupTokens * padded) / kScaleBytes + lane;
  return {
      valid, {group + lane, group + (kGroupTokens + lane) * padded}, {scale, scale + kGroupTokens}};
}

class PagedKeys final : public Keys {
 public:
  PagedKeys(const PagedAttentionProblem& problem, double bytes)
      : problem_(problem), bytes_(bytes) {}

  void pass(DeviceStep& step) const override {
    const PagedCache& paged = problem_.paged;
    pass_pages(step, paged);
    if (has_scales(paged)) step.read("scales", paged.cache, DataType::kF32);
    step.read("slopes", problem_.slopes).real("soft_cap", problem_.soft_cap);
    step.step().bytes = bytes_;
  }

  std::int64_t key_step() const override { return kGroupTokens; }

  Span span(Form& k, const Scalar& sequence, const Scalar& queries) const override {
    return {0, length_of(k, sequence, queries)};
  }

  KeyPlace locate(Form& k, const Scalar& sequence, const Scalar& kv_head,
                  const Scalar& row) const override {
    const Slot slot = slot_of(k, sequence, kv_head, row);
    if (!has_scales(problem_.paged)) return {slot.elements[0], slot.elements[1]};
    return {slot.elements[0], slot.elements[1], k["scales"](slot.scales[0]),
            k["scales"](slot.scales[1])};
  }

  Scalar rescore(Form& k, const Scalar& score, const Scalar& head,
                 const Scalar& distance) const override {
    const Scalar cap = k.real("soft_cap");
    const Array capped = k.local("capped", DataType::kF32, {});
    capped() = score;
    if (const auto has_cap = k.when(cap > 0)) capped() = cap * tanh(capped() / cap);
    return k.has("slopes") ? capped() - k["slopes"](head) * distance : Scalar(capped());
  }

 private:
  const PagedAttentionProblem& problem_;
  double bytes_;
};

constexpr std::array kSides{"k", "v"};

/// As kernels::write_cache. `ranges` has the largest magnitudes, for an i8 cache.
void write_head(Form& k, const LineGroup& lines, const Line& line, const Slot& slot,
                const std::optional<Array>& ranges) {
  for (std::size_t side = 0; side < kSides.size(); ++side) {
    std::optional<Scalar> factor;
    if (ranges) {
      const Scalar range = (*ranges)(line.worker, side);
      const Scalar usable = (range < kInfinity) & (127 / range < kInfinity);
      factor = k.let(select(usable, 127 / range, 0), "factor");
      if (const auto first = k.when(line.part == 0)) {
        k["scales"](slot.scales.at(side)) = select(usable, range / 127, range * 0);
      }
    }
    const Scalar start = k.let(slot.elements.at(side), "start");
    lines.for_elements(line, [&](const Scalar& i) {
      const Scalar x = lines.at(kSides.at(side), line, i);
      k["cache"](start + i * (side == 0 ? kGroupTokens : 1)) =
          factor ? dsl::call("round", {x * *factor}) : x;
    });
  }
}

}  // namespace

bool can_page(const Builder& builder, const PagedCache& paged) {
  const Value& cache = paged.cache;
  if (!builder.on_device() || cache.shape[0] == 0 || paged.lengths.size() == 0) return false;
  const std::int64_t all = cache.offset_bytes | stride_bytes(cache, 0) | stride_bytes(cache, 1);
  return !has_scales(paged) || all % kScaleBytes == 0;
}

void add_cache_write(Builder& builder, const PagedCache& paged, const Value& k, const Value& v) {
  const Value& cache = paged.cache;
  const Value keys = heads_as_lines(builder, k, cache.shape[1], paged.format.head_size);
  const Value values = heads_as_lines(builder, v, cache.shape[1], paged.format.head_size);
  LineStep step(builder, core::cat("cache_write_", cache.dtype), keys);
  step.read_lines("k", keys).read_lines("v", values).write("cache", cache);
  if (has_scales(paged)) step.write("scales", cache, DataType::kF32);
  pass_pages(step, paged);
  Offsets::pass(step, "offsets", paged.offsets, paged.lengths.size(), k.shape[0]);
  step.step().bytes =
      static_cast<double>(k.shape[0]) * token_bytes(paged) +
      static_cast<double>(k.size() * (core::element_bytes(k.dtype) + core::element_bytes(v.dtype)));
  step.add_lines([&](Form& form, const LineGroup& lines) {
    const Offsets offsets(form, "offsets");
    lines.check(offsets);
    std::optional<Array> ranges;
    if (has_scales(paged)) {
      ranges = lines.fold({"max", 0}, 2, [&](const Line& line, const Scalar& i) {
        return std::vector{abs(lines.at("k", line, i)), abs(lines.at("v", line, i))};
      });
    }
    lines.for_lines([&](const Line& line) {
      const Scalar& token = line.outer;
      const Scalar sequence = offsets.last_where(
          [&](const Scalar& /*s*/, const Scalar& begin) { return begin <= token; });
      const Span added = offsets.span(sequence);
      const Scalar length = length_of(form, sequence, added.length);
      const Scalar from_end = added.begin + added.length - token;
      if (const auto belongs = form.when((length > 0) & (token >= added.begin) & (from_end > 0))) {
        const Slot slot = slot_of(form, sequence, line.inner, length - from_end);
        if (const auto has_page = form.when(slot.valid))
          write_head(form, lines, line, slot, ranges);
      }
    });
  });
}

void add_paged_attention(Builder& builder, const PagedAttentionProblem& problem) {
  const PagedCache& paged = problem.paged;
  const Value& cache = paged.cache;
  const Value& y = problem.y;
  const std::int64_t sequences = paged.lengths.size();
  // The lengths are data, so this is the most that they can be.
  const std::int64_t keys = sequences * std::min({capacity_of(paged), problem.window,
                                                  cache.shape[0] * paged.format.page_tokens});
  const double bytes = static_cast<double>(keys) * token_bytes(paged) +
                       static_cast<double>(2 * y.size() * core::element_bytes(y.dtype));
  add_attention_tiles(builder, core::cat("paged_attention_", cache.dtype),
                      {.q = problem.q,
                       .k = {cache},
                       .v = {cache},
                       .offsets = paged.offsets,
                       .y = y,
                       .sequences = sequences,
                       .tokens = y.shape[0],
                       .keys = keys,
                       .heads = problem.heads,
                       .kv_heads = cache.shape[1],
                       .head_size = paged.format.head_size,
                       .value_size = paged.format.head_size,
                       .scale = problem.scale,
                       .causal = true,
                       .hook = problem.hook},
                      PagedKeys(problem, bytes), problem.window);
}

}  // namespace atb::ops::device
