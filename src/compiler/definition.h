// What a DSL operator is made from, for the layers below dsl/ that save it and make it again.
#pragma once

#include <memory>
#include <variant>

#include "atb/operation.h"
#include "compiler/formula.h"
#include "compiler/ir.h"

namespace atb::compiler {

/// A formula with constants in place of its params, or a routine after infer_bounds alone.
using Definition = std::variant<Formula, Routine>;

/// A second base of the operators that have one.
class Defined {
 public:
  virtual Definition definition() const = 0;

 protected:
  ~Defined() = default;
};

/// It runs in the interpreter. dsl/ defines this function.
std::shared_ptr<const Operation> make_defined(Definition definition, const Params& params);

}  // namespace atb::compiler
