// What the sanitizers are to overlook in PoCL and CUDA's libraries, which are not built for them.
// NOLINTBEGIN(readability-identifier-naming,misc-use-internal-linkage): they look these up by name.
extern "C" {

/// Their caches last until exit.
const char* __lsan_default_suppressions() {
  return "leak:libpocl\n"
         "leak:libnvrtc\n"
         "leak:libcublasLt\n"
         "leak:libLLVM\n"
         "leak:libclang-cpp\n";
}

/// They order their threads with atomics, which ThreadSanitizer does not see.
const char* __tsan_default_suppressions() {
  return "race:libpocl\n"
         "deadlock:libpocl\n"
         "mutex:libpocl\n";
}
}
// NOLINTEND(readability-identifier-naming,misc-use-internal-linkage)
