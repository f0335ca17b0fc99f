// A routine's statements as C.
#pragma once

#include <functional>

#include "compiler/c/text.h"

namespace atb::compiler::c {

/// What differs between a statement and the function around it.
struct Surroundings {
  std::function<void(const Stmt& local, Writer& out)> declare;
  std::function<void(const Stmt& loop, Writer& out)> run_groups;
};

/// For a function that has `call` and returns an error code.
void write_block(const Routine& routine, const Block& block, const Surroundings& surroundings,
                 Names& names, Writer& out);

/// "atb_count(0, n, 16)"
std::string count_of(const Names& names, const Range& range);

}  // namespace atb::compiler::c
