// From a routine to what a device launches:
//
//   split → for each grid: spread, place, insert_device_barriers → generate
//
// form.h says what that means for the author of a kernel.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "compiler/ir.h"
#include "core/device.h"

namespace atb::compiler::device {

struct Target {
  DeviceType type;
  core::DeviceTraits traits;
};

/// Where an array lies.
enum class Space : std::uint8_t {
  kGlobal,   ///< One for all groups: a tensor, or a local array that several grids use.
  kShared,   ///< In the memory that a group's workers share.
  kPrivate,  ///< In a worker's registers, or on its stack.
  /// In global memory, with one for each group or each worker that is launched at once.
  kGroupScratch,
  kWorkerScratch,
};

struct Home {
  Space space = Space::kGlobal;
  std::int64_t length = 0;  ///< In elements, if it is shared or private.
};

/// One kernel of a routine, and the groups that run it.
struct Grid {
  Routine routine;  ///< Its body is one group's. All else is numbered as in the whole.
  Range groups;     ///< Its bounds use no running variable.
  std::int64_t workers = 1;
  std::vector<Home> homes{};  ///< Of each array.
};

/// Takes the routine's body, which has vector instructions and checks. Integers that the host can
/// work out go to the prologue, and what only one group can run gets a note.
std::vector<Grid> split(Routine& routine);

/// Chooses the number of workers. If that is more than one, it then moves every store into a loop
/// over them, and shares out vector instructions.
void spread(Grid& grid, const core::DeviceTraits& traits);

/// Gives each local array that the grid declares a home, and a slot of its own.
void place(Grid& grid, const core::DeviceTraits& traits);

/// OpenCL allows a kernel 1024 bytes of parameters.
inline constexpr std::size_t kMostParameters = 128;

/// What a grid's entry point takes, in order. The fault record and the table, if it has them,
/// follow the arrays, and the number of the launch's first group follows the integers.
struct Parameters {
  explicit Parameters(const Grid& grid);

  /// An array counts as two.
  std::size_t count() const;

  std::vector<ArrayId> arrays;
  bool reports = false;
  std::vector<Var> table;  ///< The integers, in global memory, if there would be too many.
  std::vector<Var> integers;
  std::vector<ArrayId> floats;
};

/// What comes before the kernels of a source: all that differs between the dialects, and the maths.
std::string prelude(const Target& target);

std::string generate(const Grid& grid, const Target& target, const std::string& entry);

}  // namespace atb::compiler::device
