// Each function is held to a listing of element offsets, over every small shape.
#include "core/shapes.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <map>

#include "tests/support/checks.h"

namespace atb::test {
namespace {

/// Every list of `rank` of these values.
std::vector<Dims> lists_of(const Integers& values, std::size_t rank) {
  if (rank == 0) return {Dims()};
  std::vector<Dims> lists;
  for (const Dims& shorter : lists_of(values, rank - 1)) {
    for (const std::int64_t value : values) {
      lists.push_back(shorter);
      lists.back().push_back(value);
    }
  }
  return lists;
}

std::vector<Dims> small_shapes(const Integers& sizes) {
  std::vector<Dims> shapes;
  for (std::size_t rank = 0; rank <= 3; ++rank) {
    for (const Dims& shape : lists_of(sizes, rank)) shapes.push_back(shape);
  }
  return shapes;
}

/// Calls check(shape, strides, offsets) for dense, gapped, repeating and reversed layouts.
void for_each_layout(const std::function<void(const Dims&, const Dims&, const Integers&)>& check) {
  for (const Dims& shape : small_shapes({0, 1, 2, 3})) {
    for (const Dims& strides : lists_of({-1, 0, 1, 2, 3, 6}, shape.size())) {
      check(shape, strides, element_offsets(shape, strides));
      ASSERT_FALSE(testing::Test::HasFailure()) << to_string(shape) << " by " << to_string(strides);
    }
  }
}

TEST(Shapes, ContiguousMeansThatOffsetsCountUp) {
  for_each_layout([](const Dims& shape, const Dims& strides, const Integers& offsets) {
    const Integers counting = element_offsets({count_of(shape)}, {1});
    EXPECT_EQ(core::is_contiguous(shape, strides), offsets == counting);
    EXPECT_EQ(element_offsets(shape, core::contiguous_strides(shape)), counting);
  });
}

TEST(Shapes, OffsetOfFindsEachElementAndByteRangeJustHoldsThem) {
  for_each_layout([](const Dims& shape, const Dims& strides, const Integers& offsets) {
    for (std::int64_t i = 0; i < std::ssize(offsets); ++i) {
      EXPECT_EQ(core::offset_of(i, shape, strides), offsets[i]);
    }
    const auto range = core::byte_range(DataType::kF32, shape, strides, Layout::kStrided);
    EXPECT_EQ(range.first, offsets.empty() ? range.last : 4 * std::ranges::min(offsets));
    EXPECT_EQ(range.last, offsets.empty() ? range.first : 4 * std::ranges::max(offsets) + 4);
  });
}

TEST(Shapes, CoalescingKeepsEveryOperandsOrderAndFlattensDenseOnes) {
  for_each_layout([](const Dims& shape, const Dims& strides, const Integers& offsets) {
    Dims merged = shape;
    std::array operands = {strides, core::contiguous_strides(shape)};
    core::coalesce(merged, operands);
    EXPECT_EQ(element_offsets(merged, operands[0]), offsets);
    EXPECT_TRUE(core::is_contiguous(merged, operands[1]));
    if (!offsets.empty() && core::is_contiguous(shape, strides)) {
      EXPECT_LE(merged.size(), 1U);
    }
  });
}

/// Whether any strides read these offsets as `shape`: if so, the first step along each axis does.
bool can_be_viewed_as(const Integers& offsets, const Dims& shape) {
  if (offsets.empty()) return true;
  Dims strides = core::contiguous_strides(shape);
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    strides[axis] = shape[axis] > 1 ? offsets[strides[axis]] : 0;
  }
  return element_offsets(shape, strides) == offsets;
}

TEST(Shapes, ReshapeIsAViewExactlyWhenOneExists) {
  std::multimap<std::int64_t, Dims> targets;
  for (const Dims& shape : small_shapes({1, 2, 3, 4, 6})) targets.emplace(count_of(shape), shape);
  targets.emplace(0, Dims{5, 0});
  for_each_layout([&](const Dims& shape, const Dims& strides, const Integers& offsets) {
    const auto [first, last] = targets.equal_range(count_of(shape));
    for (auto each = first; each != last; ++each) {
      const Dims& to = each->second;
      const std::optional<Dims> found = core::reshape_strides(shape, strides, to);
      ASSERT_EQ(found.has_value(), can_be_viewed_as(offsets, to)) << to_string(to);
      if (found) {
        EXPECT_EQ(element_offsets(to, *found), offsets) << to_string(to);
      }
    }
  });
}

TEST(Shapes, BroadcastAsInNumPy) {
  EXPECT_EQ(core::broadcast_shapes({8, 1, 6, 1}, {7, 1, 5}), (Dims{8, 7, 6, 5}));
  EXPECT_EQ(core::broadcast_shapes({}, {2, 3}), (Dims{2, 3}));
  EXPECT_EQ(core::broadcast_shapes({1, 0}, {3, 1}), (Dims{3, 0}));
  EXPECT_FALSE(core::broadcast_shapes({2, 1}, {8, 4, 3}));
  EXPECT_FALSE(core::broadcast_shapes({0}, {2}));
  EXPECT_EQ(core::broadcast_strides({3, 1}, {5, 1}, {2, 3, 4}), (Dims{0, 5, 0}));
}

TEST(Shapes, AxesCountFromEitherEnd) {
  EXPECT_EQ(core::resolve_axis(2, 3), 2U);
  EXPECT_EQ(core::resolve_axis(-3, 3), 0U);
  for (const std::int64_t axis : Integers{3, -4, INT64_MIN, INT64_MAX}) {
    EXPECT_TRUE(throws_error([&] { core::resolve_axis(axis, 3); }, {std::to_string(axis)}));
  }
}

TEST(Shapes, PackedWeightTakesWholePanels) {
  EXPECT_EQ(core::checked_bytes(DataType::kF16, {17, 5}), 17 * 5 * 2);
  EXPECT_EQ(core::checked_bytes(DataType::kF16, {17, 5}, Layout::kPacked), 32 * 5 * 2);
}

}  // namespace
}  // namespace atb::test
