#include "gemm/gemm.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "core/fail.h"
#include "core/shapes.h"
#include "kernels/prefetch.h"

namespace atb::gemm {
namespace {

using core::ceil_div;
using core::kPanelWidth;
using core::round_up;

constexpr std::int64_t kFloatBytes = sizeof(float);

// Block sizes, measured on a core with 32 KiB of L1 and 512 KiB of L2. A block of B, the next one
// and the rows of A stay in L2, and the block's sums fit in stack scratch. K is cut only where a
// panel would outgrow L2: storing and reloading the sums costs more than L1 hits save.
constexpr std::int64_t kRows = 144;
constexpr std::int64_t kFewRows = 32;
constexpr std::int64_t kCols = 32;
constexpr std::int64_t kWideCols = 64;
constexpr std::int64_t kDepth = 4096;
constexpr std::int64_t kSmallBlockFloats = std::int64_t{16} * 1024;
// Staging is repeated for each band of rows, so its bands are taller.
constexpr std::int64_t kStagedRows = 480;
constexpr std::int64_t kStagedDepth = 384;

/// Below this many multiply-adds, a second thread costs more than it saves.
constexpr double kMinParallelWork = 200e3;

}  // namespace

/// One task: a part of one matrix of D.
struct Gemm::Block {
  std::int64_t matrix;
  std::int64_t row;
  std::int64_t rows;
  std::int64_t col;
  std::int64_t cols;
};

Gemm::Gemm(Problem problem, core::Isa isa, int threads)
    : problem_(std::move(problem)),
      isa_(isa),
      kernels_(&kernels::gemm_kernels(isa)),
      copy_b_(kernels::copy_kernel(isa, size_of(problem_.b.dtype))),
      widen_b_(kernels::convert_kernel(isa, problem_.b.dtype, DataType::kF32)) {
  if (problem_.epilogue != nullptr) {
    std::array<expr::Operand, expr::kMaxInputs> inputs{{{DataType::kF32}}};
    std::size_t count = 1;
    for (const Matrices& operand : problem_.operands) {
      inputs[count++] = {operand.dtype, operand.col_stride};
    }
    epilogue_.emplace(*problem_.epilogue, std::span(inputs.data(), count), isa);
    problem_.epilogue = nullptr;
  }
  choose_blocks(threads);
}

void Gemm::choose_blocks(int threads) {
  const std::int64_t m = std::max<std::int64_t>(problem_.m, 1);
  const std::int64_t n = std::max<std::int64_t>(problem_.n, 1);
  const std::int64_t k = std::max<std::int64_t>(problem_.k, 1);
  if (stages_b()) {
    block_rows_ = kStagedRows;
    block_cols_ = kWideCols;
    block_depth_ = kStagedDepth;
  } else {
    block_rows_ = kRows;
    block_depth_ = kDepth;
    block_cols_ = std::max(kCols, kernels_->tile_cols);
    // Few rows wait on memory, and a small block keeps the prefetches just ahead of the reads.
    if (m <= kFewRows && k * kCols > kSmallBlockFloats) block_cols_ = kernels_->tile_cols;
    // One short strip needs several panels at once to keep the FMA units busy.
    if (m <= kernels_->max_rows / 2) block_cols_ = kWideCols;
  }
  block_depth_ = ceil_div(k, ceil_div(k, block_depth_));
  col_blocks_ = ceil_div(n, block_cols_);
  const std::int64_t others =
      col_blocks_ * std::max<std::int64_t>(core::element_count(problem_.batch), 1);
  row_blocks_ =
      std::max(ceil_div(m, block_rows_), std::min(ceil_div(threads, others), ceil_div(m, 12)));
  block_rows_ = std::min(m, round_up(ceil_div(m, row_blocks_), kernels_->max_rows));
  row_blocks_ = ceil_div(m, block_rows_);
}

std::string Gemm::kernel_name() const {
  return core::cat("gemm_f32_", kernels_->max_rows, "x", kernels_->tile_cols, "_", to_string(isa_));
}

bool Gemm::stages_b() const {
  return problem_.b_layout != Layout::kPacked || problem_.b.dtype != DataType::kF32;
}

// The scratch holds the block's sums if there is an epilogue, then the staged panels, then one more
// panel for 16-bit elements on their way there.
std::size_t Gemm::scratch_bytes() const {
  const std::int64_t sums = epilogue_ ? block_rows_ * block_cols_ : 0;
  const std::int64_t panels = stages_b() ? block_depth_ * (block_cols_ + kPanelWidth) : 0;
  return static_cast<std::size_t>((sums + panels) * kFloatBytes);
}

// Columns change fastest, so a thread's rows of A stay in its cache while B streams past.
Gemm::Block Gemm::block_at(std::int64_t task) const {
  const std::int64_t col = task % col_blocks_ * block_cols_;
  const std::int64_t band = task / col_blocks_;
  const std::int64_t row = band % row_blocks_ * block_rows_;
  return {band / row_blocks_, row, std::min(block_rows_, problem_.m - row), col,
          std::min(block_cols_, problem_.n - col)};
}

std::int64_t Gemm::d_offset(const Block& block) const {
  return (block.matrix * problem_.m + block.row) * problem_.n + block.col;
}

/// Brings `depth` rows of the block's part of B, from row `first` on, into f32 panels.
void Gemm::stage(const std::byte* b, const Block& block, std::int64_t first, std::int64_t depth,
                 float* panels) const {
  const Matrices& layout = problem_.b;
  const std::int64_t element = core::element_bytes(layout.dtype);
  const std::int64_t count = depth * kPanelWidth;
  auto* const spare = reinterpret_cast<std::byte*>(panels + block_depth_ * block_cols_);
  for (std::int64_t col = block.col; col < block.col + block.cols; col += kPanelWidth) {
    auto* const to = reinterpret_cast<std::byte*>(panels + (col - block.col) * depth);
    if (problem_.b_layout == Layout::kPacked) {
      widen_b_({b + (col * problem_.k + first * kPanelWidth) * element, 0}, {to, 0}, 1, count);
      continue;
    }
    std::byte* const gathered = layout.dtype == DataType::kF32 ? to : spare;
    const std::int64_t cols = std::min(kPanelWidth, problem_.n - col);
    if (cols < kPanelWidth) std::memset(gathered, 0, static_cast<std::size_t>(count * element));
    copy_b_({b + (first * layout.row_stride + col * layout.col_stride) * element, layout.row_stride,
             layout.col_stride, gathered, kPanelWidth, 1, depth, cols});
    if (gathered != to) widen_b_({gathered, 0}, {to, 0}, 1, count);
  }
}

void Gemm::multiply(const Arguments& arguments, const Block& block, float* sums,
                    std::int64_t stride, float* panels) const {
  const Problem& p = problem_;
  kernels::GemmStrip strip{};
  strip.cols = block.cols;
  strip.a_stride = p.a.row_stride;
  strip.c_stride = stride;
  strip.start_stride = stride;
  // With K = 0, A and B have no memory to point into.
  const float* a = nullptr;
  const std::byte* b = nullptr;
  if (p.k > 0) {
    a = arguments.a + core::offset_of(block.matrix, p.batch, p.a.batch_strides) +
        block.row * p.a.row_stride;
    b = arguments.b +
        core::offset_of(block.matrix, p.batch, p.b.batch_strides) * core::element_bytes(p.b.dtype);
  }

  // Strips of nearly equal height: 16 rows run as 6 + 5 + 5, since 4 would stall on FMA latency.
  const std::int64_t strips = ceil_div(block.rows, kernels_->max_rows);
  const std::int64_t short_rows = block.rows / strips;
  const std::int64_t tall_strips = block.rows % strips;
  const std::int64_t passes = std::max<std::int64_t>(ceil_div(p.k, block_depth_), 1);

  // Weights mostly come from DRAM, so each strip fetches its share of the next block's. After the
  // last block comes the next GEMM's first, since a graph packs its weights in the order it runs.
  if (p.b_layout == Layout::kPacked && p.k > 0) {
    const std::int64_t end = block.col + round_up(block.cols, kPanelWidth);
    const bool starts_over = end >= p.n && block.row + block.rows < p.m;
    const std::int64_t column_bytes = p.k * core::element_bytes(p.b.dtype);
    strip.ahead = reinterpret_cast<std::uintptr_t>(b + (starts_over ? 0 : end) * column_bytes);
    strip.ahead_bytes = block_cols_ * column_bytes / (strips * passes);
  }
  const std::int64_t d_element = core::element_bytes(p.d_type);
  const std::byte* const d = arguments.d + d_offset(block) * d_element;

  for (std::int64_t pass = 0; pass < passes; ++pass) {
    const std::int64_t first = pass * block_depth_;
    strip.depth = std::min(block_depth_, p.k - first);
    if (p.k > 0 && stages_b()) {
      stage(b, block, first, strip.depth, panels);
      strip.b = panels;
      strip.b_panel_stride = strip.depth * kPanelWidth;
    } else if (p.k > 0) {
      strip.b = reinterpret_cast<const float*>(b) + block.col * p.k + first * kPanelWidth;
      strip.b_panel_stride = p.k * kPanelWidth;
    }
    if (pass + 1 == passes && arguments.bias != nullptr) strip.bias = arguments.bias + block.col;
    for (std::int64_t i = 0, row = 0; i < strips; ++i, row += strip.rows) {
      strip.rows = short_rows + (i < tall_strips ? 1 : 0);
      if (p.k > 0) strip.a = a + row * p.a.row_stride + first;
      strip.c = sums + row * stride;
      if (pass > 0) strip.start = strip.c;
      kernels::prefetch_rows(d + row * p.n * d_element, p.n * d_element, strip.rows,
                             block.cols * d_element);
      kernels_->strip(strip);
      strip.ahead += static_cast<std::uintptr_t>(strip.ahead_bytes);
    }
  }
}

void Gemm::finish(const Arguments& arguments, const Block& block, const float* sums) const {
  const Problem& p = problem_;
  std::array<kernels::ConstTile, expr::kMaxInputs> inputs;
  inputs[0] = {reinterpret_cast<const std::byte*>(sums), block_cols_ * kFloatBytes};
  for (std::size_t i = 0; i < p.operands.size(); ++i) {
    const Matrices& operand = p.operands[i];
    const std::int64_t element = core::element_bytes(operand.dtype);
    const std::int64_t offset = core::offset_of(block.matrix, p.batch, operand.batch_strides) +
                                block.row * operand.row_stride + block.col * operand.col_stride;
    inputs[i + 1] = {arguments.operands[i] + offset * element, operand.row_stride * element};
  }
  const std::int64_t element = core::element_bytes(p.d_type);
  epilogue_->run(inputs.data(), {arguments.d + d_offset(block) * element, p.n * element},
                 block.rows, block.cols);
}

void Gemm::run(const Arguments& arguments, const core::Parallel& parallel) const {
  const Problem& p = problem_;
  const std::int64_t matrices = core::element_count(p.batch);
  const double work = static_cast<double>(matrices * std::max<std::int64_t>(p.m, 4) * p.n) *
                      static_cast<double>(p.k + 16);
  const core::Parallel threads = work < kMinParallelWork ? parallel.serial() : parallel;
  threads.tasks(matrices * row_blocks_ * col_blocks_, [&](std::int64_t task, std::byte* bytes) {
    const Block block = block_at(task);
    auto* const scratch = reinterpret_cast<float*>(bytes);
    if (epilogue_) {
      multiply(arguments, block, scratch, block_cols_, scratch + block_rows_ * block_cols_);
      finish(arguments, block, scratch);
    } else {
      multiply(arguments, block, reinterpret_cast<float*>(arguments.d) + d_offset(block), p.n,
               scratch);
    }
  });
}

}  // namespace atb::gemm
