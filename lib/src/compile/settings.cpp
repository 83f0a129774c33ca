#include "compile/settings.hpp"

#include "compile/embedded.hpp"
#include "format/target.hpp"
#include "support/error.hpp"
#include "support/locked_singleton.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

struct StoredSettings {
  CompilerSettings value;
};

constexpr const char* portable_cache_variable = "CUMOD_PORTABLE_CACHE_DIR";

}  // namespace

void store_compiler_settings(CompilerSettings settings) {
  if (settings.write_portable_cache && settings.portable_cache_directory.empty() &&
      get_environment_variable(portable_cache_variable).empty()) {
    throw_error(ErrorCode::invalid_argument,
                "CompilerSettings::write_portable_cache is true, but portable_cache_directory and {} are empty.",
                portable_cache_variable);
  }
  for (auto* directory : {&settings.cache_directory, &settings.toolkit_directory, &settings.portable_cache_directory}) {
    std::error_code error;
    if (auto absolute_path = std::filesystem::absolute(*directory, error); !error && !directory->empty())
      *directory = std::move(absolute_path);
  }
  LockedSingleton<StoredSettings>()->value = std::move(settings);
}

CompilerSettings get_compiler_settings() {
  CompilerSettings settings = LockedSingleton<StoredSettings>()->value;
  const auto apply_variable = [](std::filesystem::path& directory, const char* variable) {
    if (directory.empty()) directory = get_environment_variable(variable);
  };
  apply_variable(settings.cache_directory, "CUMOD_CACHE_DIR");
  apply_variable(settings.toolkit_directory, "CUMOD_TOOLKIT");
  apply_variable(settings.portable_cache_directory, portable_cache_variable);
  const std::string forbid_text = get_environment_variable("CUMOD_FORBID_COMPILATION");
  settings.forbid_compilation |= !forbid_text.empty() && forbid_text != "0";
  return settings;
}

void check_compilation_allowed(std::string_view name, Target target) {
  const CompilerSettings settings = get_compiler_settings();
  // An application cannot add cumod's own kernels to a cache.
  if (!settings.forbid_compilation || name == transfer_image_name) return;
  const std::string& directory = settings.portable_cache_directory.native();
  throw_error(ErrorCode::unsupported,
              "{0} has no usable entry for {1} in {2}, and compilation is forbidden "
              "(CompilerSettings::forbid_compilation or CUMOD_FORBID_COMPILATION). Add it with the same content and "
              "options: cumod cache warm --portable DIRECTORY --arch {1}.",
              name, format_target(target),
              directory.empty() ? "the cache" : "the portable cache " + escape_string(directory));
}

}  // namespace cumod::detail
