#include "core/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#endif

#include <cstdlib>
#include <string>
#include <vector>

#include "atb/context.h"
#include "core/fail.h"

namespace atb {
namespace {

using core::Isa;

/// Best first. Each needs all that Highway lets the compiler use for that target.
std::vector<Isa> detect_isas() {
  std::vector<Isa> isas;
#ifdef __x86_64__
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  if (f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
      __builtin_cpu_supports("bmi2")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512bw")) {
      isas.push_back(Isa::kAvx512);
    }
    isas.push_back(Isa::kAvx2);
  }
#endif
#ifdef __aarch64__
  isas.push_back(Isa::kNeon);  // Every AArch64 CPU has it, so that build has nothing else.
#else
  isas.push_back(Isa::kPortable);
#endif
  return isas;
}

const std::vector<Isa>& isas() {
  // Never destroyed, since the host's own static destructors may use atb.
  static const auto& all = *new std::vector<Isa>(detect_isas());
  return all;
}

}  // namespace

std::string_view core::to_string(Isa isa) {
  switch (isa) {
    case Isa::kNeon:
      return "neon";
    case Isa::kAvx2:
      return "avx2";
    case Isa::kAvx512:
      return "avx512";
    default:
      return "portable";
  }
}

Isa core::choose_isa(std::string_view name) {
  std::string_view source = "isa";
  if (name.empty()) {
    const char* const variable = std::getenv("ATB_ISA");
    if (variable == nullptr || *variable == '\0') return isas().front();
    name = variable;
    source = "ATB_ISA";
  }
  for (const Isa isa : isas()) {
    if (to_string(isa) == name) return isa;
  }
  fail(ErrorCode::kUnsupported, source, " is ", quote(name), ", but this CPU runs ",
       one_of(supported_isas()));
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa isa : isas()) names.emplace_back(core::to_string(isa));
  return names;
}

}  // namespace atb
