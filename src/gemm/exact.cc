#include "gemm/exact.h"

#include <array>
#include <cstring>

#include "kernels/gemm_exact.h"

namespace atb::gemm {
namespace {

template <class T>
T read(const std::byte* at) {
  T value;
  std::memcpy(&value, at, sizeof(T));
  return value;
}

/// One of the optional tensors, over a block.
class Side {
 public:
  Side(Read which, const Problem& problem, const Arguments& arguments, const Block& block)
      : layout_(problem.reads[which]), first_(arguments.reads[which]) {
    if (first_ != nullptr) first_ += block.offset_in(layout_, problem.batch);
  }

  bool present() const { return first_ != nullptr; }

  /// 0 if it is absent.
  template <class T>
  T at(std::int64_t row, std::int64_t col) const {
    const std::int64_t index = row * layout_.row_stride + col * layout_.col_stride;
    return present() ? read<T>(first_ + index * std::int64_t{sizeof(T)}) : T{};
  }

  /// Of u8 or i8.
  std::int32_t integer(std::int64_t row, std::int64_t col) const {
    return layout_.dtype == DataType::kU8 ? at<std::uint8_t>(row, col) : at<std::int8_t>(row, col);
  }

  /// As the kernels see an operand of `type`: moved into the range of i8.
  std::uint32_t zero_point(DataType type, std::int64_t row, std::int64_t col) const {
    return static_cast<std::uint32_t>(integer(row, col) - (type == DataType::kU8 ? 128 : 0));
  }

 private:
  const Matrices& layout_;
  const std::byte* first_;
};

}  // namespace

std::int64_t max_exact_depth(DataType a, bool a_has_zero, DataType b, bool b_has_zero,
                             bool is_unsigned) {
  const auto reach = [](DataType type, bool has_zero) {
    return type == DataType::kU8 || has_zero ? 255 : 128;
  };
  return (is_unsigned ? std::int64_t{UINT32_MAX} : INT32_MAX) /
         (std::int64_t{reach(a, a_has_zero)} * reach(b, b_has_zero));
}

bool has_only_column_terms(const Problem& problem) {
  const auto absent = [&](Read which) { return problem.reads[which].dtype == DataType::kNone; };
  return problem.reads[kB].dtype == DataType::kI8 && absent(kBZero) && absent(kScale) &&
         problem.reads[kAZero].row_stride == 0 && !problem.accumulate && problem.k > 0;
}

void write_column_terms(const Problem& problem, const Arguments& arguments, const Block& block,
                        const std::byte* b, std::uint32_t* terms) {
  const Side bias(kBias, problem, arguments, block);
  const std::uint32_t a_zero =
      Side(kAZero, problem, arguments, block).zero_point(problem.a_type, 0, 0);
  const core::PackedFormat format = problem.b_format();
  for (std::int64_t col = 0; col < block.cols; ++col) {
    terms[col] = bias.at<std::uint32_t>(0, col) -
                 a_zero * read<std::uint32_t>(b + format.header_offset_of(block.col + col, 0));
  }
}

void finish_exact(const Problem& problem, const Arguments& arguments, const Block& block,
                  const ExactBlock& memory) {
  const auto side = [&](Read which) { return Side(which, problem, arguments, block); };
  const Side bias = side(kBias);
  const Side a_zero = side(kAZero);
  const Side b_zero = side(kBZero);
  const Side scale = side(kScale);
  const core::PackedFormat format = problem.b_format();

  std::array<std::uint32_t, kMaxBlockCols> b_zeros;
  std::array<std::uint32_t, kMaxBlockCols> b_terms;
  std::array<std::uint32_t, kMaxBlockCols> biases;
  std::array<float, kMaxBlockCols> scales;
  for (std::int64_t i = 0; i < core::round_up(block.cols, core::kPanelWidth); ++i) {
    const std::int64_t col = std::min(i, block.cols - 1);
    b_zeros[i] = b_zero.zero_point(problem.reads[kB].dtype, 0, col);
    b_terms[i] = 0 - static_cast<std::uint32_t>(problem.k) * b_zeros[i];
    if (memory.b != nullptr) {
      b_terms[i] += read<std::uint32_t>(memory.b + format.header_offset_of(block.col + col, 0));
    }
    biases[i] = bias.at<std::uint32_t>(0, col);
    scales[i] = scale.at<float>(0, col);
  }

  const kernels::ExactKernel kernel = kernels::exact_kernel(memory.isa);
  kernels::ExactRow row{.cols = block.cols,
                        .b_zeros = b_zeros.data(),
                        .b_terms = b_terms.data(),
                        .bias = biases.data(),
                        .scales = scale.present() ? scales.data() : nullptr,
                        .accumulate = problem.accumulate,
                        .zero = side(kDZero).integer(0, 0),
                        .min = problem.min,
                        .max = problem.max};
  if (problem.relu) row.min = std::min(std::max(row.min, row.zero), row.max);
  const std::int64_t trailer =
      record_bytes(memory.form) - std::int64_t{sizeof(kernels::RunTrailer)};
  for (std::int64_t i = 0; i < block.rows; ++i) {
    row.sums = reinterpret_cast<const std::uint32_t*>(memory.sums.data + i * memory.sums.row_bytes);
    row.a_zero = a_zero.zero_point(problem.a_type, i, 0);
    if (memory.rows_of_a != nullptr) {
      const std::byte* const record = memory.rows_of_a + i * problem.reads[kA].row_stride;
      row.a_sum = read<kernels::RunTrailer>(record + trailer).scale;
    }
    row.to = memory.to.data + i * memory.to.row_bytes;
    kernel(row);
  }
}

}  // namespace atb::gemm
