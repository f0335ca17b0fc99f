#include "ops/device/gemm_kernels.h"

#include <algorithm>
#include <array>
#include <vector>

#include "core/fail.h"
#include "ops/device/team.h"

namespace atb::ops::device {
namespace {

using core::kPanelWidth;

struct Tiling {
  Team team;  ///< Its columns divide a panel.
  /// A group's block. Its columns are pairs of panels, and its depth is whole runs.
  std::int64_t rows;
  std::int64_t cols;
  std::int64_t depth;
  /// A worker's tile of registers, which divides a block's rows and a panel.
  std::int64_t tile_rows;
  std::int64_t tile_cols;
  /// After each row in local memory, so that rows start in different banks or cache sets.
  std::int64_t padding;
  /// For GEMV: its rows share out K, and its columns a panel.
  Team gemv_team;
  std::int64_t gemv_rows;

  bool fits(const core::DeviceTraits& traits) const {
    const std::int64_t floats = rows * (depth + padding) + (depth + rows) * (cols + padding);
    return 4 * floats <= traits.local_bytes && team.rows * team.cols <= traits.max_workers;
  }
};

// The first that fits is taken. The last of each needs no more than every device has.
constexpr std::array kCpuTilings{Tiling{{1, 1}, 132, 64, 128, 6, 16, 16, {1, 1}, 4},
                                 Tiling{{1, 1}, 36, 32, 64, 6, 16, 0, {1, 1}, 4}};
constexpr std::array kGpuTilings{Tiling{{16, 16}, 64, 64, 32, 4, 4, 4, {32, 4}, 8},
                                 Tiling{{8, 8}, 32, 32, 32, 4, 4, 4, {16, 4}, 8}};

const Tiling& tiling_for(const core::DeviceTraits& traits) {
  const auto& tilings = traits.is_cpu ? kCpuTilings : kGpuTilings;
  return tilings[0].fits(traits) ? tilings[0] : tilings[1];
}

Scalar ceil_div(const Scalar& count, std::int64_t unit) { return (count + (unit - 1)) / unit; }

/// The part of a product that one group computes: `rows` by `cols` of one matrix of D.
class Block {
 public:
  /// Groups that follow one another share columns, so they find B in the cache.
  Block(Form& k, const ProductForm& form, const Scalar& group, std::int64_t rows, std::int64_t cols)
      : k_(k), form_(form), rest_(group) {
    row_ = k.let(next_digit(ceil_div(k.integer("m"), rows)) * rows, "first_row");
    panel_ = k.let(next_digit(ceil_div(k.integer("n"), cols)) * (cols / kPanelWidth), "panel");
    for (std::size_t axis = 0; axis < form.batch_rank; ++axis) {
      batch_.push_back(next_digit(k.integer(core::cat("batch", axis))));
    }
    a_ = start_of("a");
    b_ = start_of("b");
  }

  static Scalar count(Form& k, std::int64_t rows, std::int64_t cols) {
    return k.integer("matrices") * ceil_div(k.integer("m"), rows) * ceil_div(k.integer("n"), cols);
  }

  /// From the block's start to the end of the matrix.
  Scalar rows_left() const { return k_.integer("m") - row_; }
  Scalar cols_left() const { return k_.integer("n") - panel_ * kPanelWidth; }

  Scalar a(const Scalar& row, const Scalar& position) const {
    return k_["a"](a_ + (row_ + row) * k_.integer("a_row") + position * k_.integer("a_col"));
  }

  Panels::Item b(const Scalar& panel, const Scalar& item) const {
    return form_.b.item(k_, b_, panel_of_b(panel), item);
  }

  /// Adds the first row times a column of a dense B. The elements of each are adjacent.
  void add_dot(const Array& sum, const Scalar& panel, const Scalar& lane) const {
    const Scalar row = k_.let(a_ + row_ * k_.integer("a_row"), "row");
    const Scalar col =
        k_.let(b_ + (panel_of_b(panel) * kPanelWidth + lane) * k_.integer("b_col_stride"), "col");
    for (const Scalar& i : k_.vector(0, k_.integer("k"))) {
      sum() += k_["a"](row + i) * k_["b"](col + i);
    }
  }

  /// Within a worker: applies the bias and the epilogue, and stores the element. There are two
  /// sums if the product is gated.
  void finish(const Scalar& row, const Scalar& col, const std::vector<Scalar>& sums) const {
    const auto at = [&](const std::string& name, const Scalar& further = 0) {
      return k_[name](start_of(name) + (row_ + row) * k_.integer(name + "_row") +
                      (panel_ * kPanelWidth + col + further) * k_.integer(name + "_col"));
    };
    std::vector<Array> biased;
    for (const Scalar& sum : sums) {
      const Scalar further = biased.empty() ? Scalar(0) : k_.integer("n");
      biased.push_back(k_.local("sum", DataType::kF32, {}));
      biased.back()() = k_.has("bias") ? sum + at("bias", further) : sum;
    }
    std::vector<dsl::Element> inputs;
    inputs.reserve(form_.epilogue.input_count());
    for (std::size_t i = 0; i < form_.epilogue.input_count(); ++i) {
      inputs.push_back(i < biased.size()         ? biased[i]()
                       : k_.has(operand_name(i)) ? at(operand_name(i))
                                                 : k_.absent());
    }
    k_.store(
        k_["d"](start_of("d") + (row_ + row) * k_.integer("d_row") + panel_ * kPanelWidth + col),
        form_.epilogue, inputs);
  }

 private:
  /// In a gated product, each panel of gates is followed by the one that it multiplies.
  Scalar panel_of_b(const Scalar& panel) const {
    return panel_ + (form_.gated ? panel / 2 + panel % 2 * (k_.integer("n") / kPanelWidth) : panel);
  }

  /// Takes the group's number apart.
  Scalar next_digit(const Scalar& base) {
    const Scalar number = rest_;
    rest_ = k_.let(number / base, "rest");
    return k_.let(number - rest_ * base, "digit");
  }

  Scalar start_of(const std::string& name) const {
    Scalar offset = 0;
    for (std::size_t axis = 0; axis < batch_.size(); ++axis) {
      offset = batch_[axis] * k_.integer(core::cat(name, "_batch", axis)) + offset;
    }
    return k_.let(offset, "start");
  }

  Form& k_;
  const ProductForm& form_;
  Scalar rest_;
  std::vector<Scalar> batch_;
  Scalar row_ = 0;
  Scalar panel_ = 0;
  Scalar a_ = 0;
  Scalar b_ = 0;
};

/// sums += a·b for the tile at this row and column. Each sum is one chain in ascending k, as on the
/// cpu.
void multiply_tile(Form& k, const Tiling& tiling, const Array& sums, const Array& a, const Array& b,
                   const Scalar& row, const Scalar& col, const Scalar& depth) {
  const auto for_tile = [&](const auto& f) {
    for (const Scalar& i : k.unrolled(0, tiling.tile_rows)) {
      for (const Scalar& j : k.vector(0, tiling.tile_cols)) f(i, j);
    }
  };
  const Array tile = k.local("tile", DataType::kF32, {tiling.tile_rows, tiling.tile_cols});
  for_tile([&](const Scalar& i, const Scalar& j) { tile(i, j) = sums(row + i, col + j); });
  for (const Scalar& at : k.loop(0, depth, 1, "k")) {
    for_tile(
        [&](const Scalar& i, const Scalar& j) { tile(i, j) += a(row + i, at) * b(at, col + j); });
  }
  for_tile([&](const Scalar& i, const Scalar& j) { sums(row + i, col + j) = tile(i, j); });
}

/// Widens or dequantises `depth` rows of some panels, from row `first`.
void stage_b(Form& k, const Team& team, const ProductForm& form, const Block& block,
             const Array& to, const Scalar& panels, const Scalar& first, const Scalar& depth) {
  const std::int64_t lanes = kPanelWidth / team.cols;
  team.for_workers(k, [&](const Scalar& first_item, const Scalar& part) {
    const Scalar skipped = k.let(form.b.items(first), "skipped");
    for (const Scalar& panel : k.loop(0, panels, 1, "panel")) {
      for (const Scalar& item : k.loop(first_item, form.b.items(depth), team.rows, "item")) {
        const std::vector<Scalar> positions = form.b.positions(k, item);
        const Panels::Item values = block.b(panel, skipped + item);
        for (std::size_t i = 0; i < positions.size(); ++i) {
          for (const Scalar& j : k.vector(0, lanes)) {
            const Scalar lane = part * lanes + j;
            to(positions[i], panel * kPanelWidth + lane) = values(lane, i);
          }
        }
      }
    }
  });
}

/// Within a worker: the elements of A's row that an item multiplies.
std::vector<Scalar> row_for_item(Form& k, const ProductForm& form, const Block& block,
                                 const Scalar& item) {
  std::vector<Scalar> row = form.b.positions(k, item);
  const Scalar last = k.integer("k") - 1;
  for (Scalar& each : row) {
    each = k.let(form.b.has_runs() ? select(each <= last, block.a(0, minimum(each, last)), 0)
                                   : block.a(0, each),
                 "x");
  }
  return row;
}

/// Sets parts(half, row of the team, column of the panel) to that row's share of the sum.
void multiply_row(Form& k, const Team& team, const ProductForm& form, const Block& block,
                  const Array& parts) {
  const std::int64_t lanes = kPanelWidth / team.cols;
  team.for_workers(k, [&](const Scalar& part, const Scalar& col) {
    const Scalar first_lane = col * lanes;
    for (const Scalar& half : k.loop(0, form.gated ? 2 : 1, 1, "half")) {
      const Array sums = k.local("sums", DataType::kF32, {lanes});
      for (const Scalar& j : k.vector(0, lanes)) sums(j) = 0;
      for (const Scalar& item : k.loop(part, form.b.items(k.integer("k")), team.rows, "item")) {
        const std::vector<Scalar> x = row_for_item(k, form, block, item);
        const Panels::Item values = block.b(half, item);
        for (std::size_t i = 0; i < x.size(); ++i) {
          for (const Scalar& j : k.vector(0, lanes)) sums(j) += x[i] * values(first_lane + j, i);
        }
      }
      for (const Scalar& j : k.vector(0, lanes)) parts(half, part, first_lane + j) = sums(j);
    }
  });
}

/// The same for a lone worker and a dense B, whose vectors lie along K if the strides allow.
void multiply_dense_row(Form& k, const ProductForm& form, const Block& block, const Array& parts) {
  const Scalar adjacent = (k.integer("a_col") == 1) & (k.integer("b_k_stride") == 1);
  if (const auto across = k.when(!adjacent)) multiply_row(k, {}, form, block, parts);
  if (const auto along = k.when(adjacent)) {
    Team().for_elements(k, form.gated ? 2 : 1, minimum(block.cols_left(), kPanelWidth),
                        [&](const Scalar& half, const Scalar& lane) {
                          const Array sum = k.local("dot", DataType::kF32, {});
                          sum() = 0;
                          block.add_dot(sum, half, lane);
                          parts(half, 0, lane) = sum();
                        });
  }
}

}  // namespace

std::string operand_name(std::size_t input) { return core::cat("operand", input); }

std::int64_t most_gemv_rows(const core::DeviceTraits& traits) {
  return tiling_for(traits).gemv_rows;
}

void record_gemm(Form& k, const ProductForm& form) {
  const Tiling& tiling = tiling_for(k.traits());
  const Team& team = tiling.team;
  const std::int64_t halves = form.gated ? 2 : 1;
  const std::int64_t width = tiling.cols / halves;
  for (const Scalar& group : k.groups(0, Block::count(k, tiling.rows, width))) {
    const Block block(k, form, group, tiling.rows, width);
    const Scalar rows = k.let(minimum(block.rows_left(), tiling.rows), "rows");
    const Scalar cols = k.let(minimum(block.cols_left(), width), "cols");
    // Tiles at an edge are whole: they repeat the last row and column, and are not stored.
    const Scalar row_tiles = k.let(ceil_div(rows, tiling.tile_rows), "row_tiles");
    const Scalar panels = k.let(ceil_div(cols, kPanelWidth) * halves, "panels");

    const auto local = [&](const char* name, std::int64_t height, std::int64_t length) {
      return k.local(name, DataType::kF32, {height, length + tiling.padding});
    };
    const Array a = local("a_block", tiling.rows, tiling.depth);
    const Array b = local("b_block", tiling.depth, tiling.cols);
    const Array sums = local("sums", tiling.rows, tiling.cols);
    team.for_elements(k, row_tiles * tiling.tile_rows, tiling.cols,
                      [&](const Scalar& row, const Scalar& col) { sums(row, col) = 0; });

    for (const Scalar& first : k.loop(0, k.integer("k"), tiling.depth, "first")) {
      const Scalar depth = k.let(minimum(k.integer("k") - first, tiling.depth), "depth");
      team.for_elements(k, row_tiles * tiling.tile_rows, depth,
                        [&](const Scalar& row, const Scalar& at) {
                          a(row, at) = block.a(minimum(row, rows - 1), first + at);
                        });
      stage_b(k, team, form, block, b, panels, first, depth);
      team.for_elements(k, row_tiles, panels * (kPanelWidth / tiling.tile_cols),
                        [&](const Scalar& i, const Scalar& j) {
                          multiply_tile(k, tiling, sums, a, b, i * tiling.tile_rows,
                                        j * tiling.tile_cols, depth);
                        });
    }

    team.for_elements(k, rows, cols, [&](const Scalar& row, const Scalar& col) {
      if (!form.gated) return block.finish(row, col, {sums(row, col)});
      const Scalar gate = k.let(col + col / kPanelWidth * kPanelWidth, "gate");
      block.finish(row, col, {sums(row, gate), sums(row, gate + kPanelWidth)});
    });
  }
}

void record_gemv(Form& k, const ProductForm& form) {
  const Team& team = tiling_for(k.traits()).gemv_team;
  const std::int64_t workers = team.rows * team.cols;
  const std::int64_t halves = form.gated ? 2 : 1;
  for (const Scalar& group : k.groups(0, Block::count(k, 1, kPanelWidth))) {
    const Block block(k, form, group, 1, kPanelWidth);
    const Array parts = k.local("parts", DataType::kF32, {halves, team.rows, kPanelWidth});
    if (workers == 1 && form.b.is_dense()) {
      multiply_dense_row(k, form, block, parts);
    } else {
      multiply_row(k, team, form, block, parts);
    }

    const auto finish = [&](const Scalar& row, const Scalar& col) {
      std::vector<Scalar> sums;
      for (std::int64_t half = 0; half < halves; ++half) {
        const Array total = k.local("total", DataType::kF32, {});
        total() = parts(half, 0, col);
        for (const Scalar& part : k.loop(1, team.rows)) total() += parts(half, part, col);
        sums.push_back(total());
      }
      block.finish(row, col, sums);
    };
    const Team finishers{1, std::min(workers, kPanelWidth)};
    finishers.for_elements(k, 1, minimum(block.cols_left(), kPanelWidth), finish);
  }
}

}  // namespace atb::ops::device
