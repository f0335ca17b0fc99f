// Runs a routine slowly, in a random one of the orders that its barriers allow, and watches each
// element.
#pragma once

#include <cstdint>

#include "compiler/interpreter.h"

namespace atb::compiler {

struct Checking {
  std::uint64_t seed = 0;
  /// Whether to throw for a race, a read of unwritten memory, or an output that is left unwritten.
  bool reports = true;
};

/// `arrays` has the address of each that is not local. This allocates the rest, and 48 bytes for
/// each element that can be written.
void run_checked(const Interpreter& interpreter, std::byte* const* arrays,
                 const Checking& checking);

}  // namespace atb::compiler
