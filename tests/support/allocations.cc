#include "tests/support/allocations.h"

#include <atomic>
#include <cerrno>

#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define ATB_SANITIZER_OWNS_HEAP
#elif defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define ATB_SANITIZER_OWNS_HEAP
#endif
#endif

namespace {

std::atomic<std::size_t> total_count{0};
std::atomic<std::size_t> total_bytes{0};

void record(std::size_t bytes) {
  total_count.fetch_add(1, std::memory_order_relaxed);
  total_bytes.fetch_add(bytes, std::memory_order_relaxed);
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): the run time's names.
extern "C" {
#ifdef ATB_SANITIZER_OWNS_HEAP

// A sanitizer calls this for every allocation, if the program defines it.
void __sanitizer_malloc_hook(const volatile void* /*block*/, std::size_t bytes) { record(bytes); }

#else

// glibc lets a program replace its allocator, and operator new calls these too.
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t nmemb, std::size_t size);
void* __libc_realloc(void* ptr, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept {
  record(size);
  return __libc_malloc(size);
}

void* calloc(std::size_t nmemb, std::size_t size) noexcept {
  record(nmemb * size);
  return __libc_calloc(nmemb, size);
}

void* realloc(void* ptr, std::size_t size) noexcept {
  record(size);
  return __libc_realloc(ptr, size);
}

void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept {
  record(size);
  return __libc_memalign(alignment, size);
}

int posix_memalign(void** memptr, std::size_t alignment, std::size_t size) noexcept {
  *memptr = aligned_alloc(alignment, size);
  return *memptr != nullptr ? 0 : ENOMEM;
}

#endif
}
// NOLINTEND(readability-identifier-naming)

namespace atb::test {

Allocations allocations_during(const std::function<void()>& call) {
  const Allocations before{total_count, total_bytes};
  call();
  return {total_count - before.count, total_bytes - before.bytes};
}

}  // namespace atb::test
