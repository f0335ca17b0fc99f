// The shapes that a routine takes and gives.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "atb/operation_info.h"
#include "compiler/ir.h"
#include "runtime/value.h"

namespace atb::compiler {

/// Declares an input such as "f32[m, 64]" or "bf16[..., n]". A name is one size in all inputs.
ArrayId add_input(Routine& routine, std::string name, std::string_view signature);

/// Throws unless the inputs, params and outputs all have names, and no two the same.
void check_names(const OperationInfo& info);

OperationInfo info_of(const Routine& routine);

/// A routine's sizes for one call.
class Sizes {
 public:
  /// Throws unless the inputs fit their signatures.
  Sizes(const Routine& routine, runtime::Values inputs);

  /// One for each variable. The running ones are 0.
  const std::vector<std::int64_t>& values() const { return values_; }
  /// As the routine indexes it. Throws for a size that is negative or too large.
  Dims shape(ArrayId id) const;
  /// As the caller sees them, with "..." as the axes that it stands for.
  std::vector<TensorDesc> outputs() const;

 private:
  void bind(const Array& array, const runtime::Value& input, std::vector<const Array*>& bound_by);

  const Routine& routine_;
  std::vector<std::int64_t> values_;
  Dims leading_;
};

}  // namespace atb::compiler
