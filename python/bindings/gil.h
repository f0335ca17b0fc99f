#pragma once

#include <Python.h>

#include <functional>

namespace atb::python {

/// Releases the GIL while it lives. Unlike nanobind's guard, it does not abort the process when the
/// interpreter exits while a daemon thread is computing.
class WithoutGil {
 public:
  WithoutGil() : state_(PyEval_SaveThread()) {}
  WithoutGil(const WithoutGil&) = delete;
  WithoutGil& operator=(const WithoutGil&) = delete;
  ~WithoutGil();

 private:
  PyThreadState* state_;
};

/// Holds the GIL for one call, whether or not this thread has it already.
void with_gil(const std::function<void()>& call);

}  // namespace atb::python
