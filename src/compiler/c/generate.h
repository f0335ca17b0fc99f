#pragma once

#include <string>

#include "compiler/ir.h"

namespace atb::compiler::c {

/// A plugin in C11 with one operator, for a routine that has been through the passes.
std::string generate(const Routine& routine, const std::string& type);

}  // namespace atb::compiler::c
