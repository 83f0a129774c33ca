#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace cumod::detail {

/// A demangled symbol without its return type, anonymous namespaces and nvcc's decoration.
struct SourceName {
  std::string name;
  std::optional<std::vector<std::string>> parameters;  ///< Only for a mangled function.

  /// Returns `name`, followed by the parameter list if there is one.
  std::string signature() const;
  /// Returns `parameters`, or an empty list unless the symbol encodes exactly `count` types.
  std::vector<std::string> take_parameter_types(std::size_t count) &&;
};

/// A `symbol` that is not mangled becomes the name unchanged.
SourceName demangle(std::string_view symbol);

/// Returns the form of `name` for comparisons, which ignore spacing, literal suffixes and aliases such as `size_t`.
std::string canonicalize_name(std::string_view name);

/// Returns "ns::scale<float>" for "ns::scale<float>(float*, int)".
std::string_view strip_parameters(std::string_view signature);

/// Returns "ns::scale" for "ns::scale<float>".
std::string_view strip_template_arguments(std::string_view name);

/// Returns "scale" for "ns::scale<float>".
std::string_view get_unqualified_name(std::string_view name);

}  // namespace cumod::detail
