#include "compiler/passes/passes.h"

#include <array>

namespace atb::compiler {

std::span<const Pass> all_passes() {
  static constexpr auto kPasses = std::to_array<Pass>({
      {"infer_bounds", infer_bounds},
      {"double_buffer", double_buffer},
      {"simplify", simplify},
      {"tile_matrices", tile_matrices},
      {"map_vectors", map_vectors},
      {"allocate", allocate},
      {"guard", guard},
      // Last, since arrays that share a slot can race too.
      {"insert_barriers", insert_barriers},
  });
  return kPasses;
}

Routine after_passes(Routine routine) {
  for (const Pass& pass : all_passes()) pass.run(routine);
  return routine;
}

}  // namespace atb::compiler
