#include "kernels/copy.h"

#include <gtest/gtest.h>

#include <cstring>
#include <numeric>
#include <vector>

#include "tests/kernels/isas.h"
#include "tests/support/checks.h"
#include "tests/support/layouts.h"

namespace atb::test {
namespace {

constexpr DataType kOneOfEachSize[] = {DataType::kU8, DataType::kU16, DataType::kU32,
                                       DataType::kI64};

/// Both sides end at a page that faults, so a stray access fails too.
void expect_copies(const Tensor& from, Striding striding) {
  for (const core::Isa isa : host_isas()) {
    const Tensor to = poisoned({from.dtype(), from.shape()}, striding);
    kernels::copy_kernel(isa, size_of(from.dtype()))({
        .from = static_cast<const std::byte*>(from.data()),
        .from_row_stride = from.strides()[0],
        .from_col_stride = from.strides()[1],
        .to = static_cast<std::byte*>(to.data()),
        .to_row_stride = to.strides()[0],
        .to_col_stride = to.strides()[1],
        .rows = from.shape()[0],
        .cols = from.shape()[1],
    });
    SCOPED_TRACE(to_string(from.shape()) + " from strides " + to_string(from.strides()) + " to " +
                 to_string(to.strides()) + " on " + std::string(to_string(isa)));
    EXPECT_TRUE(same_bits(to, from));
    EXPECT_TRUE(gaps_untouched(to));
  }
}

TEST(Copy, MovesElementsBetweenAnyTwoLayouts) {
  for (const DataType type : kOneOfEachSize) {
    for (const Dims& shape :
         {Dims{1, 1}, Dims{1, 67}, Dims{67, 1}, Dims{3, 5}, Dims{5, 16}, Dims{19, 33}}) {
      const Tensor values = random_bits(type, shape, 1);
      for (const Striding from : kStridings) {
        for (const Striding to : kStridings) expect_copies(restrided(values, from), to);
      }
    }
  }
}

TEST(Copy, TransposesAtEverySizeAroundItsBlocks) {
  for (const std::int64_t rows : {2, 3, 4, 5, 15, 16, 17, 63, 64, 65, 133}) {
    for (const std::int64_t cols : {2, 4, 7, 8, 9, 16, 17, 64, 67, 131}) {
      const Tensor values = random_bits(DataType::kU32, {rows, cols}, 2);
      expect_copies(restrided(values, Striding::kColumnMajor), Striding::kPaddedRows);
    }
  }
}

TEST(Copy, TransposesBlocksLargerThanTheCachesAtAnyAlignment) {
  // Rows that all start at one place in their cache lines, and rows that do not.
  for (const Dims& shape : {Dims{1027, 1024}, Dims{1003, 1061}}) {
    const std::int64_t rows = shape[0];
    const std::int64_t cols = shape[1];
    std::vector<std::uint32_t> from(rows * cols);
    std::iota(from.begin(), from.end(), 1U);
    for (const std::int64_t offset : {0, 5}) {
      std::vector<std::uint32_t> expected(offset + rows * cols);
      for (std::int64_t i = 0; i < rows * cols; ++i)
        expected[offset + i] = from[i % cols * rows + i / cols];
      for (const core::Isa isa : host_isas()) {
        const Tensor to = Tensor::zeros(DataType::kU32, {offset + rows * cols});
        kernels::copy_kernel(
            isa, 4)({reinterpret_cast<const std::byte*>(from.data()), 1, rows,
                     static_cast<std::byte*>(to.data()) + 4 * offset, cols, 1, rows, cols});
        EXPECT_EQ(std::memcmp(to.data(), expected.data(), 4 * expected.size()), 0)
            << to_string(shape) << " at " << offset;
      }
    }
  }
}

TEST(Copy, RepeatsARowAColumnOrOneElement) {
  for (const DataType type : kOneOfEachSize) {
    for (const std::int64_t cols : {3, 16, 67}) {
      for (const Dims& shape : {Dims{1, cols}, Dims{5, 1}, Dims{1, 1}}) {
        const Tensor from = broadcast_to(restrided(random_bits(type, shape, 3)), {5, cols});
        for (const Striding to : kStridings) expect_copies(from, to);
      }
    }
  }
}

TEST(Copy, TouchesNothingForAnEmptyBlock) {
  std::byte from{1};
  std::byte to{2};
  for (const core::Isa isa : host_isas()) {
    kernels::copy_kernel(isa, 1)({&from, 1, 1, &to, 1, 1, 0, 3});
    kernels::copy_kernel(isa, 1)({&from, 1, 0, &to, 1, 1, 3, 0});
  }
  EXPECT_EQ(to, std::byte{2});
}

}  // namespace
}  // namespace atb::test
