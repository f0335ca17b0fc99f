#include <climits>
#include <exception>
#include <string>

#include "atb/context.h"
#include "atb/version.h"
#include "python/bindings/dsl.h"
#include "python/bindings/gil.h"
#include "python/bindings/operations.h"
#include "python/bindings/tensors.h"

namespace atb::python {
namespace {

void translate_error(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    nb::object raised = record_type("Error")(to_str(error.what()), to_str(to_string(error.code())));
    if (const nb::object cause = take_cause(error.what()); cause.is_valid()) {
      raised.attr("__cause__") = cause;
      if (!nb::isinstance(cause, PyExc_Exception)) raised = cause;  // Such as KeyboardInterrupt.
    }
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  }
}

void construct_context(Context* self, nb::handle threads, nb::handle device, nb::handle isa) {
  new (self) Context({.threads = static_cast<int>(to_integer(threads, "threads", INT_MIN, INT_MAX)),
                      .device = to_text(device, "device"),
                      .isa = isa.is_none() ? "" : to_text(isa, "isa")});
}

const char* device_name(const Context& context) {
  switch (context.device().type) {
    case DeviceType::kOpenCl:
      return "opencl";
    case DeviceType::kCuda:
      return "cuda";
    case DeviceType::kCpu:
      break;
  }
  return "cpu";
}

void bind_context(nb::module_& module) {
  nb::class_<Buffer>(module, "Buffer", "Untyped memory, for a workspace.")
      .def_prop_ro("size", &Buffer::size);

  nb::class_<Context>(module, "Context",
                      "The device and the threads that operations run on. With threads=0, as many "
                      "as affinity and the cgroup quota allow.")
      .def("__init__", &construct_context, nb::kw_only(), any_arg("threads") = 0,
           any_arg("device") = "cpu", any_arg("isa") = nb::none())
      .def_prop_ro("threads", &Context::threads)
      .def_prop_ro("device", &device_name)
      .def_prop_ro("isa", [](const Context& self) { return to_str(self.isa()); })
      .def(
          "allocate",
          [](const Context& self, nb::handle size) {
            return self.allocate(static_cast<std::size_t>(to_integer(size, "size", 0)));
          },
          any_arg("size"), "A workspace of `size` bytes.")
      .def("synchronize", &Context::synchronize, nb::call_guard<WithoutGil>(),
           "Waits for the work that execute has queued. On the CPU it leaves none.")
      .def("__repr__", [](const Context& self) {
        return to_str("atb.Context(threads=" + std::to_string(self.threads()) + ", device=" +
                      repr_of(device_name(self)) + ", isa=" + repr_of(self.isa()) + ")");
      });

  module.def(
      "context_or_default", [](nb::handle context) { return Context(to_context(context)); },
      any_arg("context"));
  module.def(
      "supported_isas", [] { return to_list(supported_isas()); },
      "The instruction sets that this build can run on this CPU, best first.");
}

void bind_all(nb::module_& module) {
  // Objects that a daemon thread or another extension holds at exit are not the user's concern.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(&translate_error);
  module.attr("__version__") = to_str(version());
  bind_context(module);
  bind_tensors(module);
  bind_operations(module);
  bind_graph(module);
  bind_encoder(module);
  bind_decoder(module);
  bind_plugins(module);
  bind_inspection(module);
  bind_dsl_values(module);
  bind_dsl_kernels(module);
  bind_kernel_builder(module);
  for (const char* name : {"Array", "Element", "Formula", "Kernel", "Schedule", "Stage", "Value"}) {
    module.attr(name).attr("__module__") = "atb.dsl";
  }
  for (const char* name : {"Buffer", "Context", "Graph", "Operation", "Plan", "Tensor"}) {
    module.attr(name).attr("__module__") = "atb";
  }
}

}  // namespace
}  // namespace atb::python

NB_MODULE(_atb, module) { atb::python::bind_all(module); }
