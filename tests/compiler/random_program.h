// Seeded formulas, with their results from plain loops. Every value is a small whole number, so any
// order of a sum gives the same bits, and any wrong element shows.
#pragma once

#include <array>
#include <map>
#include <random>

#include "atb/kernel.h"

namespace atb::test {

struct RandomProgram {
  /// The formula and the signatures depend on the seed alone, and the free sizes on `call` too.
  RandomProgram(std::uint64_t seed, std::uint64_t call);

  std::shared_ptr<dsl::Formula> formula;
  std::vector<std::string> signatures;
  std::vector<Tensor> inputs;
  std::vector<Tensor> expected;
};

/// Tries random changes and keeps the legal ones, which it counts by their kind.
std::shared_ptr<dsl::Kernel> schedule_randomly(const RandomProgram& program, std::uint64_t seed,
                                               std::map<std::string, int>& counts);

}  // namespace atb::test
