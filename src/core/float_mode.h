#pragma once

#include <cstdint>

#ifdef __x86_64__
#include <xmmintrin.h>
#elif !defined(__aarch64__)
#include <cfenv>
#endif

namespace atb::core {

/// While it lives, this thread rounds to nearest, keeps denormals and traps nothing, so that a
/// result does not depend on which thread computed it. Afterwards the mode and flags are as they
/// were.
class DefaultFloatMode {
 public:
  DefaultFloatMode(const DefaultFloatMode&) = delete;
  DefaultFloatMode& operator=(const DefaultFloatMode&) = delete;

  // Writing these registers stalls the pipeline, so it is done only where they differ.
#ifdef __x86_64__
  DefaultFloatMode() : saved_(_mm_getcsr()) {
    if ((saved_ & ~kFlags) != kDefault) _mm_setcsr(kDefault);
  }
  ~DefaultFloatMode() {
    if (_mm_getcsr() != saved_) _mm_setcsr(saved_);
  }

 private:
  static constexpr std::uint32_t kFlags = 0x3F;
  static constexpr std::uint32_t kDefault = 0x1F80;
  std::uint32_t saved_;
#elif defined(__aarch64__)
  DefaultFloatMode() {
    asm volatile("mrs %0, fpcr\n mrs %1, fpsr" : "=r"(control_), "=r"(flags_));
    if (control_ != 0) asm volatile("msr fpcr, xzr" ::: "memory");
  }
  ~DefaultFloatMode() {
    std::uint64_t now = 0;
    asm volatile("mrs %0, fpcr" : "=r"(now)::"memory");
    if (now != control_) asm volatile("msr fpcr, %0" ::"r"(control_) : "memory");
    asm volatile("msr fpsr, %0" ::"r"(flags_) : "memory");
  }

 private:
  std::uint64_t control_;
  std::uint64_t flags_;
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace atb::core
