// Choosing among a kernel family's per-target tables. See simd.h.
#pragma once

#include <type_traits>

#include "core/isa.h"

namespace atb::kernels {

template <class Table>
const Table& for_isa(core::Isa isa, const Table* portable, std::type_identity_t<const Table*> neon,
                     std::type_identity_t<const Table*> avx2,
                     std::type_identity_t<const Table*> avx512) {
  isa = core::base_of(isa);
  const Table* table = nullptr;
  if (isa == core::Isa::kNeon) table = neon;
  if (isa == core::Isa::kAvx2) table = avx2;
  if (isa == core::Isa::kAvx512) table = avx512;
  return table != nullptr ? *table : *portable;
}

}  // namespace atb::kernels

/// The object called `name` in the namespace of the Highway target for `isa`.
#define ATB_FOR_ISA(isa, name)                                                   \
  ::atb::kernels::for_isa(isa, HWY_CHOOSE_FALLBACK(name), HWY_CHOOSE_NEON(name), \
                          HWY_CHOOSE_AVX2(name), HWY_CHOOSE_AVX3(name))
