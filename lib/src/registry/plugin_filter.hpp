#pragma once

#include <optional>
#include <string>

namespace cumod::detail {

/// Selects one plugin by name, or every plugin.
struct PluginFilter {
  std::optional<std::string> name{};

  [[nodiscard]] bool matches(const std::string& plugin) const { return !name || *name == plugin; }
};

}  // namespace cumod::detail
