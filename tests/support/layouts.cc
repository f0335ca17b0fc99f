#include "tests/support/layouts.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <system_error>
#include <vector>

#include "tests/support/tensors.h"

namespace atb::test {
namespace {

constexpr int kPoison = 0xFF;

std::size_t round_up(std::size_t value, std::size_t multiple) {
  return (value + multiple - 1) / multiple * multiple;
}

Dims strides_for(const Dims& shape, Striding striding) {
  Dims strides = shape;
  std::int64_t next = striding == Striding::kGaps ? 3 : 1;
  for (std::size_t i = 0; i < shape.size(); ++i) {
    const std::size_t axis = striding == Striding::kColumnMajor ? i : shape.size() - 1 - i;
    strides[axis] = striding == Striding::kReversed ? -next : next;
    next *= std::max<std::int64_t>(shape[axis], 1);
    if (striding == Striding::kPaddedRows) next += 3;
  }
  return strides;
}

/// The elements from the lowest address to the highest, relative to element (0, 0, ...).
struct Extent {
  std::int64_t first = 0;
  std::int64_t count = 0;
};

Extent extent_of(const Dims& shape, const Dims& strides) {
  if (count_of(shape) == 0) return {};
  Extent extent{.count = 1};
  for (std::size_t axis = 0; axis < shape.size(); ++axis) {
    const std::int64_t reach = (shape[axis] - 1) * strides[axis];
    extent.first += std::min<std::int64_t>(reach, 0);
    extent.count += std::abs(reach);
  }
  return extent;
}

bool is_poison(const Tensor& tensor, std::int64_t offset) {
  const auto width = static_cast<std::int64_t>(size_of(tensor.dtype()));
  const auto* at = static_cast<const std::uint8_t*>(tensor.data()) + offset * width;
  return std::all_of(at, at + width, [](std::uint8_t byte) { return byte == kPoison; });
}

}  // namespace

Buffer guarded_buffer(std::size_t bytes, Guard guard) {
  const auto page = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  const std::size_t usable = round_up(bytes, page);
  const std::size_t total = usable + 2 * page;
  void* mapping = mmap(nullptr, total, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  const std::shared_ptr<void> owner(mapping, [total](void* start) { munmap(start, total); });
  std::byte* start = static_cast<std::byte*>(mapping) + page;
  if (usable != 0 && mprotect(start, usable, PROT_READ | PROT_WRITE) != 0) {
    throw std::system_error(errno, std::generic_category(), "mprotect");
  }
  std::memset(start, kPoison, usable);
  return {guard == Guard::kAfter ? start + (usable - bytes) : start, bytes, owner};
}

Buffer guarded_workspace(std::size_t bytes, Guard guard) {
  const Buffer whole = guarded_buffer(round_up(bytes, Buffer::kAlignment), guard);
  return {whole.data(), bytes, whole.owner()};
}

std::string_view to_string(Striding striding) {
  constexpr std::array kNames = {"contiguous", "padded rows", "gaps", "reversed", "column-major"};
  return kNames.at(static_cast<std::size_t>(striding));
}

Tensor poisoned(const TensorDesc& desc, Striding striding, Guard guard) {
  const Dims strides = strides_for(desc.shape, striding);
  const Extent extent = extent_of(desc.shape, strides);
  const auto width = static_cast<std::int64_t>(size_of(desc.dtype));
  const Buffer memory = guarded_buffer(static_cast<std::size_t>(extent.count * width), guard);
  return {desc.dtype,
          desc.shape,
          static_cast<std::byte*>(memory.data()) - extent.first * width,
          {.strides = strides, .owner = memory.owner()}};
}

Tensor restrided(const Tensor& tensor, Striding striding, Guard guard) {
  if (!tensor.defined() || tensor.layout() != Layout::kStrided) return tensor;
  Tensor copy = poisoned({tensor.dtype(), tensor.shape()}, striding, guard);
  copy_elements(tensor, copy);
  return copy;
}

bool elements_untouched(const Tensor& tensor) {
  return std::ranges::all_of(element_offsets(tensor.shape(), tensor.strides()),
                             [&](std::int64_t offset) { return is_poison(tensor, offset); });
}

bool gaps_untouched(const Tensor& tensor) {
  const Extent extent = extent_of(tensor.shape(), tensor.strides());
  if (extent.count == tensor.size()) return true;
  std::vector<bool> is_element(static_cast<std::size_t>(extent.count));
  for (const std::int64_t offset : element_offsets(tensor.shape(), tensor.strides())) {
    is_element[static_cast<std::size_t>(offset - extent.first)] = true;
  }
  for (std::int64_t i = 0; i < extent.count; ++i) {
    if (!is_element[static_cast<std::size_t>(i)] && !is_poison(tensor, extent.first + i)) {
      return false;
    }
  }
  return true;
}

}  // namespace atb::test
