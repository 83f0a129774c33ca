#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <cumod/cumod.hpp>

/// Each command prints its results. A `bool` result is false if an input was rejected.
namespace cumod::tool {

using Paths = std::vector<std::filesystem::path>;

struct InspectOptions {
  std::filesystem::path file;
  std::optional<Target> target;
  std::string name_filter;  ///< Selects the kernels and globals whose name or symbol contains this string.
  bool json = false;
};

void inspect_file(const InspectOptions& options);
bool check_files(const Paths& inputs, std::optional<Target> target);
/// Fills the portable cache in `portable_directory`, or the private cache if that is empty.
bool warm_cache(const Paths& inputs, std::vector<Target> targets, const std::filesystem::path& portable_directory);
void print_cache_info();

}  // namespace cumod::tool
