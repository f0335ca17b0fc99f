#include "core/isa.h"

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include <array>
#include <cstdlib>
#include <string>
#include <vector>

#include "atb/context.h"
#include "core/fail.h"

namespace atb {
namespace {

using core::Isa;

struct IsaInfo {
  std::string_view name;
  Isa parent;
};

/// In the order of Isa.
constexpr std::array<IsaInfo, 9> kIsas{{{"portable", Isa::kPortable},
                                        {"neon", Isa::kNeon},
                                        {"avx2", Isa::kAvx2},
                                        {"avx512", Isa::kAvx512},
                                        {"neon_dot", Isa::kNeon},
                                        {"neon_bf16", Isa::kNeonDot},
                                        {"avx_vnni", Isa::kAvx2},
                                        {"avx512_vnni", Isa::kAvx512},
                                        {"avx512_bf16", Isa::kAvx512Vnni}}};

#ifdef __x86_64__

/// Each needs all that Highway lets the compiler use for that target.
std::vector<Isa> detect_isas() {
  __builtin_cpu_init();
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  const bool f16c = __get_cpuid(1, &eax, &ebx, &ecx, &edx) != 0 && (ecx & bit_F16C) != 0;
  const bool avx2 = f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                    __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") &&
                      __builtin_cpu_supports("avx512bw");
  const bool avx512_vnni = avx512 && __builtin_cpu_supports("avx512vnni");
  const bool avx_vnni =
      avx2 && __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & bit_AVXVNNI) != 0;
  std::vector<Isa> isas;
  if (avx512_vnni && __builtin_cpu_supports("avx512bf16")) isas.push_back(Isa::kAvx512Bf16);
  if (avx512_vnni) isas.push_back(Isa::kAvx512Vnni);
  if (avx512) isas.push_back(Isa::kAvx512);
  if (avx_vnni) isas.push_back(Isa::kAvxVnni);
  if (avx2) isas.push_back(Isa::kAvx2);
  isas.push_back(Isa::kPortable);
  return isas;
}

#elif defined(__aarch64__)

std::vector<Isa> detect_isas() {
  std::vector<Isa> isas;
#ifdef __linux__
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) {
    if ((getauxval(AT_HWCAP2) & HWCAP2_BF16) != 0) isas.push_back(Isa::kNeonBf16);
    isas.push_back(Isa::kNeonDot);
  }
#endif
  isas.push_back(Isa::kNeon);  // Every AArch64 CPU has it, so that build has nothing portable.
  return isas;
}

#else

std::vector<Isa> detect_isas() { return {Isa::kPortable}; }

#endif

}  // namespace

std::string_view core::to_string(Isa isa) { return kIsas.at(static_cast<std::size_t>(isa)).name; }

Isa core::parent_of(Isa isa) { return kIsas.at(static_cast<std::size_t>(isa)).parent; }

std::span<const Isa> core::host_isas() {
  // Never destroyed, since the host's own static destructors may use atb.
  static const auto& all = *new std::vector<Isa>(detect_isas());
  return all;
}

Isa core::choose_isa(std::string_view name) {
  std::string_view source = "isa";
  if (name.empty()) {
    const char* const variable = std::getenv("ATB_ISA");
    if (variable == nullptr || *variable == '\0') return host_isas().front();
    name = variable;
    source = "ATB_ISA";
  }
  for (const Isa isa : host_isas()) {
    if (to_string(isa) == name) return isa;
  }
  fail(ErrorCode::kUnsupported, source, " is ", quote(name), ", but this CPU runs ",
       one_of(supported_isas()));
}

std::vector<std::string> supported_isas() {
  std::vector<std::string> names;
  for (const Isa isa : core::host_isas()) names.emplace_back(core::to_string(isa));
  return names;
}

}  // namespace atb
