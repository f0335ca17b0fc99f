// Making operators, loading more, and asking which exist.
#pragma once

#include <concepts>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "atb/error.h"
#include "atb/export.h"
#include "atb/operation.h"
#include "atb/operation_info.h"

namespace atb {

/// A param struct, such as LinearParam.
template <class P>
concept OperatorParam = requires {
  { P::kType } -> std::convertible_to<std::string_view>;
};

namespace detail {
ATB_API std::shared_ptr<Operation> make_from_struct(std::string_view type, const void* param);
}

template <OperatorParam P>
std::shared_ptr<Operation> make_operation(const P& param) {
  return detail::make_from_struct(P::kType, &param);
}

/// Any registered type by name. Params that are not given take their defaults.
ATB_API std::shared_ptr<Operation> make_operation(std::string_view type, const Params& params = {});

/// The registered types, sorted.
ATB_API std::vector<std::string> operation_types();

/// A registered type's params with their defaults, inputs, outputs, data types and devices.
ATB_API const OperationInfo& operation_info(std::string_view type);

/// Registers a plugin library's operators, all or none, and returns their types. A `path` with no
/// '/' is looked for in the folders of ATB_PLUGIN_PATH alone. Loading a library again changes
/// nothing, and it stays loaded until the process ends.
ATB_API std::vector<std::string> load_plugin(std::string_view path);

/// Loads every library in the folders of ATB_PLUGIN_PATH, and returns why any could not be.
/// operation_types() does this first, and so does looking up a type that is not yet registered.
ATB_API std::vector<Status> load_plugin_folders();

}  // namespace atb
