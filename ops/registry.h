// The operator types that can be made by name.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "atb/operation_info.h"
#include "runtime/operator.h"

namespace atb::ops {

class Registry {
 public:
  using OperatorPtr = std::shared_ptr<const runtime::Operator>;

  struct Entry {
    OperationInfo info;
    /// Gets every param in info.params, each of its declared type or unset.
    OperatorPtr (*make)(const OperationInfo& info, const Params& params);
    /// The fields of the type's param struct.
    Params (*read_struct)(const void* param);
  };

  void add(Entry entry);
  /// Throws kNotFound, listing the types.
  const Entry& find(std::string_view type) const;
  std::vector<std::string> types() const;

 private:
  std::map<std::string, Entry, std::less<>> entries_;
};

/// Calls `void register_NAME(Registry&)` of each ops/infer/NAME.cc. The build writes this function,
/// so no list of operators is kept by hand and a static link drops none.
void register_builtins(Registry& registry);

}  // namespace atb::ops
