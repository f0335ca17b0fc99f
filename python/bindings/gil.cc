#include "python/bindings/gil.h"

#include <unistd.h>

#include <exception>

namespace atb::python {
namespace {

// Before 3.14, Python ends a thread that asks for the GIL during shutdown with pthread_exit, and
// unwinding into a destructor terminates the process. Like later versions, park the thread instead.
// Inlined into a destructor, this would lose its cleanup.
[[gnu::noinline]] void park_if_unwound(const std::function<void()>& call) {
  struct Guard {
    bool returned = false;
    ~Guard() {
      while (!returned) pause();
    }
  } guard;
  call();
  guard.returned = true;
}

}  // namespace

WithoutGil::~WithoutGil() {
  park_if_unwound([this] { PyEval_RestoreThread(state_); });
}

void with_gil(const std::function<void()>& call) {
  std::exception_ptr thrown;
  park_if_unwound([&] {
    const PyGILState_STATE state = PyGILState_Ensure();
    try {
      call();
    } catch (const std::exception&) {
      thrown = std::current_exception();
    }
    PyGILState_Release(state);
  });
  if (thrown) std::rethrow_exception(thrown);
}

}  // namespace atb::python
