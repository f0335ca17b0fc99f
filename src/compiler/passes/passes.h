// The passes that take a routine from what a schedule or the kernel builder wrote to what the
// interpreter and the code generators read. Each has a file in this folder.
#pragma once

#include <span>
#include <string_view>

#include "compiler/ir.h"

namespace atb::compiler {

/// Shrinks each local array that has windows to what its readers need.
void infer_bounds(Routine& routine);
/// Fills a double-buffered array for the next iteration of its loop while this one's is in use.
void double_buffer(Routine& routine);
/// Spells out types, folds constants, finds accumulations, and drops what does nothing.
void simplify(Routine& routine);
Compute simplified(const Routine& routine, Compute value);
/// Turns nests of three loops that multiply matrices into tiles for the matrix unit.
void tile_matrices(Routine& routine);
/// Turns vector loops into vector instructions.
void map_vectors(Routine& routine);
/// Gives each local array a slot, which arrays share if they are never alive at once.
void allocate(Routine& routine);
/// Checks each index that cannot be shown to be in bounds.
void guard(Routine& routine);
/// Makes the leader wait wherever something that it started could race with what comes next.
void insert_barriers(Routine& routine);
/// The same for a group on a device, whose workers each do the leader's reading in their own time.
/// Outside its loops over workers, only a kLet touches an array.
void insert_device_barriers(Routine& routine);

struct Pass {
  std::string_view name;
  void (*run)(Routine& routine);
};

/// In order.
std::span<const Pass> all_passes();

Routine after_passes(Routine routine);

}  // namespace atb::compiler
