// atb.dsl.Formula, Schedule, Stage and Kernel.
#include <algorithm>

#include "python/bindings/dsl.h"
#include "python/bindings/gil.h"
#include "python/bindings/params.h"
#include "python/bindings/paths.h"

namespace atb::python {
namespace {

using dsl::Stage;

struct PyFormula : PyOperation {
  const dsl::Formula& formula() const { return static_cast<const dsl::Formula&>(*operation); }
};

std::string name(nb::handle given) { return to_text(given, "a name"); }

/// In the order of the inputs.
std::vector<std::string> to_signatures(const PyFormula& self, const nb::kwargs& given) {
  const OperationInfo& info = self.operation->info();
  for (const nb::handle key : given.keys()) {
    if (std::ranges::count(info.inputs, name(key), &InputInfo::name) != 0) continue;
    throw Error(ErrorCode::kInvalidArgument,
                info.type + ": there is no input " + repr_of(name(key)));
  }
  std::vector<std::string> signatures;
  for (const InputInfo& input : info.inputs) {
    const std::string what = "the signature of " + repr_of(input.name);
    if (!given.contains(to_str(input.name))) {
      throw Error(ErrorCode::kInvalidArgument,
                  info.type + ": " + what + " is missing; give one like 'f32[..., n]'");
    }
    signatures.push_back(to_text(given[to_str(input.name)], what));
  }
  return signatures;
}

void bind_formula(nb::module_& module) {
  nb::class_<PyFormula, PyOperation>(module, "Formula",
                                     "An operator written as maths. dsl.operation makes one.")
      .def(
          "__init__",
          [](PyFormula* self, nb::handle type, nb::handle arguments, nb::handle outputs) {
            new (self) PyFormula{
                {dsl::define(to_text(type, "the type"), to_values(arguments, "an argument"),
                             to_values(outputs, "an output"))}};
          },
          any_arg("type"), any_arg("arguments"), any_arg("outputs"))
      .def(
          "with_params",
          [](const PyFormula& self, const nb::kwargs& params) {
            return PyFormula{{self.formula().with_params(to_params(params))}};
          },
          nb::arg("params"), "The same operator with these params changed.")
      .def(
          "kernel",
          [](const PyFormula& self, const nb::kwargs& signatures) {
            return PyKernel{{self.formula().kernel(to_signatures(self, signatures))}};
          },
          nb::arg("signatures"),
          "Loops for inputs such as x='f32[..., n]', scheduled automatically.")
      .def(
          "schedule",
          [](const PyFormula& self, const nb::kwargs& signatures) {
            return self.formula().schedule(to_signatures(self, signatures));
          },
          nb::arg("signatures"), "The same loops, to be scheduled by hand.")
      .def("__str__", [](const PyFormula& self) { return to_str(self.formula().to_string()); });
}

void bind_kernel(nb::module_& module) {
  const auto context = any_arg("context") = nb::none();
  nb::class_<PyKernel, PyOperation>(module, "Kernel",
                                    "An operator as loops. As it is, it runs in an interpreter.")
      .def(
          "with_params",
          [](const PyKernel& self, const nb::kwargs& params) {
            return PyKernel{{self.kernel().with_params(to_params(params))}};
          },
          nb::arg("params"), "The same operator with these params changed.")
      .def(
          "compile",
          [](const PyKernel& self, nb::handle given) {
            const Context& target = to_context(given);
            const WithoutGil unlocked;
            return PyOperation{self.kernel().compile(target)};
          },
          nb::kw_only(), context,
          "The same operator as machine code, made by the system's C compiler.")
      .def(
          "save_plugin",
          [](const PyKernel& self, nb::handle path, nb::handle given) {
            const std::string bytes = to_path(path);
            const Context& target = to_context(given);
            const WithoutGil unlocked;
            self.kernel().save_plugin(bytes, target);
          },
          any_arg("path"), nb::kw_only(), context, "Compiles it to a library for atb.load_plugin.")
      .def(
          "checked",
          [](const PyKernel& self, nb::handle seed) {
            return PyOperation{
                self.kernel().checked(static_cast<std::uint64_t>(to_integer(seed, "seed", 0)))};
          },
          any_arg("seed") = 0,
          "The same operator, slow, that raises for a race or a read of unwritten memory.")
      .def(
          "listings",
          [](const PyKernel& self) {
            nb::dict texts;
            for (const auto& [pass, text] : self.kernel().listings())
              texts[to_str(pass)] = to_str(text);
            return texts;
          },
          "The loops as they were written, and after each pass.")
      .def(
          "source",
          [](const PyKernel& self, nb::handle language) {
            return to_str(self.kernel().source(to_text(language, "language")));
          },
          any_arg("language") = "c",
          "In 'c', which compile compiles, or in 'opencl' or 'cuda', as a typical GPU would get "
          "it.");
}

template <auto kMark>
Stage mark(const Stage& self, nb::handle loop) {
  return (self.*kMark)(name(loop));
}

void bind_schedule(nb::module_& module) {
  const auto loop = any_arg("loop");
  nb::class_<Stage>(module, "Stage",
                    "One nest of loops in a Schedule. Each change returns the stage.")
      .def_prop_ro("loops", [](const Stage& self) { return to_list(self.loops()); })
      .def(
          "split",
          [](const Stage& self, nb::handle whole, nb::handle factor, nb::handle outer,
             nb::handle inner) {
            return self.split(name(whole), to_integer(factor, "factor"), name(outer), name(inner));
          },
          loop, any_arg("factor"), any_arg("outer"), any_arg("inner"))
      .def(
          "tile",
          [](const Stage& self, nb::handle first, nb::handle second, nb::handle first_factor,
             nb::handle second_factor) {
            return self.tile(name(first), name(second), to_integer(first_factor, "first_factor"),
                             to_integer(second_factor, "second_factor"));
          },
          any_arg("first"), any_arg("second"), any_arg("first_factor"), any_arg("second_factor"))
      .def(
          "reorder",
          [](const Stage& self, const nb::args& loops) {
            std::vector<std::string> names;
            for (const nb::handle each : loops) names.push_back(name(each));
            return self.reorder(names);
          },
          nb::arg("loops"))
      .def(
          "fuse",
          [](const Stage& self, nb::handle outer, nb::handle inner, nb::handle both) {
            return self.fuse(name(outer), name(inner), name(both));
          },
          any_arg("outer"), any_arg("inner"), any_arg("name"))
      .def("vectorize", &mark<&Stage::vectorize>, loop)
      .def("unroll", &mark<&Stage::unroll>, loop)
      .def("parallelize", &mark<&Stage::parallelize>, loop)
      .def(
          "compute_at",
          [](const Stage& self, nb::handle stage, nb::handle at) {
            return self.compute_at(name(stage), name(at));
          },
          any_arg("stage"), loop)
      .def(
          "stage",
          [](const Stage& self, nb::handle source, nb::handle at, nb::handle twice) {
            return self.stage(name(source), name(at), to_flag(twice, "double_buffered"));
          },
          any_arg("source"), loop, nb::kw_only(), any_arg("double_buffered") = false);

  nb::class_<dsl::Schedule>(module, "Schedule", "A formula's stages, by name.")
      .def_prop_ro("stages", [](const dsl::Schedule& self) { return to_list(self.stages()); })
      .def(
          "__getitem__",
          [](const dsl::Schedule& self, nb::handle stage) { return self[name(stage)]; },
          nb::arg().none())
      .def("build", [](const dsl::Schedule& self) { return PyKernel{{self.build()}}; });
}

}  // namespace

void bind_dsl_kernels(nb::module_& module) {
  bind_formula(module);
  bind_kernel(module);
  bind_schedule(module);
}

}  // namespace atb::python
