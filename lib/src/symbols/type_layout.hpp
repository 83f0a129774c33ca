#pragma once

#include <optional>
#include <span>
#include <string>

#include <cumod/types.hpp>

// Compares the device types of two versions of a module.
namespace cumod::detail {

/// Returns the variable in `others` that has the name of `variables[index]`, or null. Variables that share a name
/// correspond in order.
const VariableInfo* find_counterpart(std::span<const VariableInfo> variables, std::size_t index,
                                     std::span<const VariableInfo> others);

/// Returns the first difference, as an escaped clause, that changes the meaning of the bytes of a variable or of the
/// memory that it points to. `path` names the variable. Renaming is no difference, and an opaque type equals any type.
std::optional<std::string> find_layout_difference(const TypeInfo& old_type, const TypeInfo& new_type,
                                                  const std::string& path);

/// Does the same for two versions of the global `name`, which must not become `const` either. A version without a type
/// is null, and has no difference. The length of an array may change.
std::optional<std::string> find_global_difference(const std::string& name, const VariableInfo* old_global,
                                                  const VariableInfo* new_global);

/// Does the same for two parameter lists of equal length. The signedness of a parameter may change.
std::optional<std::string> find_layout_difference(std::span<const VariableInfo> old_parameters,
                                                  std::span<const VariableInfo> new_parameters);

}  // namespace cumod::detail
