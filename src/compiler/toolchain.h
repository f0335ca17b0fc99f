// Compiling generated C with the system's compiler, through a cache.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "core/isa.h"

namespace atb::compiler {

/// Integers wrap, and floats are neither contracted nor reordered.
inline constexpr std::string_view kRequiredFlags =
    "-std=c11 -O3 -fopenmp-simd -fwrapv -ffp-contract=off -fno-trapping-math -fno-math-errno";

struct SourceFile {
  std::string_view name;
  std::string_view text;
};

/// What generated C includes. The build writes this function.
std::vector<SourceFile> embedded_headers();

/// The path of a shared library made from `source`, which is whole when this returns.
std::filesystem::path compile(const std::string& source, core::Isa isa);

/// Copies a library so that `to` is at all times either the old file or the whole new one.
void install(const std::filesystem::path& library, const std::filesystem::path& to);

}  // namespace atb::compiler
