#pragma once

#include <cstddef>
#include <functional>

namespace atb::test {

struct Allocations {
  std::size_t count = 0;
  std::size_t bytes = 0;
};

/// What all threads take from the heap, by operator new or by malloc and its kin, during `call`.
Allocations allocations_during(const std::function<void()>& call);

}  // namespace atb::test
