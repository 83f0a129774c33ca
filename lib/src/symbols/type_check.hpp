#pragma once

#include <string>

#include <cumod/host_type.hpp>
#include <cumod/types.hpp>

// Compares host types with device types. docs/types.md lists the rules.
namespace cumod::detail {

/// Returns whether `argument` may be passed for a parameter of `type`, given that their sizes are equal.
bool accepts_argument(const TypeInfo& type, ArgumentType argument);

/// Returns whether a global of `type` may be accessed as elements of the type `element`.
bool accepts_global_element(const TypeInfo& type, ArgumentType element);

/// These return an escaped phrase such as "a float (4 bytes)" or "an Item* (to 16 bytes)".
std::string describe_type(ArgumentType type);
std::string describe_type(const TypeInfo& type, std::size_t size_bytes);

}  // namespace cumod::detail
