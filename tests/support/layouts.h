// The same elements laid out in awkward ways, in memory that shows a stray read or write.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <string_view>

#include "atb/tensor.h"

namespace atb::test {

/// Which end of a block touches a page that faults.
enum class Guard : std::uint8_t { kAfter, kBefore };

/// Memory filled with bytes 0xFF, which are NaN in every real type. With kAfter it is aligned only
/// as far as `bytes` is a multiple of a power of two.
Buffer guarded_buffer(std::size_t bytes, Guard guard = Guard::kAfter);
/// The same, aligned as a workspace must be.
Buffer guarded_workspace(std::size_t bytes, Guard guard = Guard::kAfter);

enum class Striding : std::uint8_t {
  kContiguous,
  kPaddedRows,   ///< The last axis is dense, and every other has a gap after each item.
  kGaps,         ///< No two elements are neighbours.
  kReversed,     ///< Every stride is negative.
  kColumnMajor,  ///< The first axis is the dense one.
};
inline constexpr std::array kStridings = {Striding::kContiguous, Striding::kPaddedRows,
                                          Striding::kGaps, Striding::kReversed,
                                          Striding::kColumnMajor};
std::string_view to_string(Striding striding);

/// A tensor that spans the whole of a guarded_buffer.
Tensor poisoned(const TensorDesc& desc, Striding striding = Striding::kContiguous,
                Guard guard = Guard::kAfter);
/// A copy of a strided tensor in such memory. An absent or packed tensor is returned as it is.
Tensor restrided(const Tensor& tensor, Striding striding = Striding::kContiguous,
                 Guard guard = Guard::kAfter);

/// Whether the elements of a tensor made above still hold 0xFF.
bool elements_untouched(const Tensor& tensor);
/// Whether the bytes between them do.
bool gaps_untouched(const Tensor& tensor);

}  // namespace atb::test
