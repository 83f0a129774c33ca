#include "compile/toolkit.hpp"

#include <cuda.h>
#include <fcntl.h>
#include <spdlog/fmt/fmt.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <set>
#include <sstream>

#include "compile/settings.hpp"
#include "support/file.hpp"
#include "support/locked_singleton.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

namespace fs = std::filesystem;

constexpr std::array search_variables{"CUDA_HOME",   "CUDA_PATH",  "PATH", "CONDA_PREFIX",
                                      "VIRTUAL_ENV", "PYTHONPATH", "HOME"};

void append_unique(std::vector<fs::path>& paths, const fs::path& path) {
  if (!path.empty() && std::ranges::find(paths, path) == paths.end()) paths.push_back(path);
}

/// Returns the absolute paths in the colon-separated list in the environment variable `name`.
std::vector<fs::path> split_search_path(const char* name) {
  std::vector<fs::path> directories;
  std::istringstream list(get_environment_variable(name));
  for (std::string directory; std::getline(list, directory, ':');) {
    if (directory.starts_with('/')) directories.emplace_back(directory);
  }
  return directories;
}

std::vector<fs::path> list_installation_roots() {
  std::vector<fs::path> roots;
  append_unique(roots, get_environment_variable("CUDA_HOME"));
  append_unique(roots, get_environment_variable("CUDA_PATH"));
  for (const fs::path& directory : split_search_path("PATH")) {
    std::error_code ignored_error;
    append_unique(roots, fs::canonical(directory / "ptxas", ignored_error).parent_path().parent_path());
  }
  append_unique(roots, get_environment_variable("CONDA_PREFIX"));
  for (const char* root : {"/usr/local/cuda", CUMOD_BUILD_TOOLKIT, "/usr"}) append_unique(roots, root);
  return roots;
}

/// Returns the entries of `directory` whose names start with `prefix`, in descending order of name.
std::set<fs::path, std::greater<>> list_by_prefix(const fs::path& directory, std::string_view prefix) {
  std::set<fs::path, std::greater<>> paths;
  std::error_code error;
  for (fs::directory_iterator item(directory, error); item != fs::directory_iterator(); item.increment(error)) {
    if (item->path().filename().native().starts_with(prefix)) paths.insert(item->path());
  }
  return paths;
}

/// Returns the directories in which pip may have installed packages.
std::vector<fs::path> list_python_package_directories() {
  std::vector<fs::path> prefixes;
  append_unique(prefixes, get_environment_variable("VIRTUAL_ENV"));
  append_unique(prefixes, get_environment_variable("CONDA_PREFIX"));
  for (const fs::path& directory : split_search_path("PATH")) {
    const fs::path interpreter = directory / "python3";
    if (::access(interpreter.c_str(), X_OK) == 0) append_unique(prefixes, interpreter.parent_path().parent_path());
  }
  for (const fs::path& home : split_search_path("HOME")) append_unique(prefixes, home / ".local");
  append_unique(prefixes, "/usr/local");
  std::vector<fs::path> directories = split_search_path("PYTHONPATH");
  for (const fs::path& prefix : prefixes) {
    for (const fs::path& version : list_by_prefix(prefix / "lib", "python3")) {
      for (const char* name : {"site-packages", "dist-packages"}) append_unique(directories, version / name);
    }
  }
  return directories;
}

/// Appends the wheels in `directory`, which is the Python package "nvidia". The wheels of CUDA 13 share one root, and
/// those of CUDA 12 have one each.
void append_wheel_toolkits(const fs::path& directory, std::vector<Toolkit>& toolkits) {
  const auto append_toolkit = [&](std::initializer_list<const char*> names) {
    Toolkit toolkit;
    for (const char* name : names) {
      if (::access((directory / name).c_str(), X_OK) == 0) toolkit.roots.push_back(directory / name);
    }
    if (!toolkit.roots.empty()) toolkits.push_back(std::move(toolkit));
  };
  append_toolkit({"cu13"});
  append_toolkit({"cuda_runtime", "cuda_cccl", "cuda_nvcc", "cuda_nvrtc", "nvjitlink"});
}

std::vector<Toolkit> search_toolkits() {
  std::vector<fs::path> roots = list_installation_roots();
  for (const fs::path& root : list_by_prefix("/usr/local", "cuda-")) roots.push_back(root);
  std::vector<Toolkit> toolkits;
  std::set<fs::path> resolved_roots;
  for (const fs::path& root : roots) {
    std::error_code error;
    if (resolved_roots.insert(fs::weakly_canonical(root, error)).second || error) toolkits.push_back({{root}});
  }
  for (const fs::path& directory : list_python_package_directories())
    append_wheel_toolkits(directory / "nvidia", toolkits);
  return toolkits;
}

std::optional<fs::path> find_in_roots(const std::vector<fs::path>& roots,
                                      std::initializer_list<std::string_view> directories, std::string_view name,
                                      int access_mode) {
  for (const fs::path& root : roots) {
    for (const std::string_view directory : directories) {
      if (fs::path path = root / directory / name; ::access(path.c_str(), access_mode) == 0) return path;
    }
  }
  return std::nullopt;
}

}  // namespace

std::optional<fs::path> Toolkit::find_program(std::string_view name) const {
  return find_in_roots(roots, {"bin"}, name, X_OK);
}

std::optional<fs::path> Toolkit::find_library(std::string_view name) const {
  return find_in_roots(roots,
                       {"lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu", "targets/x86_64-linux/lib",
                        "targets/sbsa-linux/lib"},
                       name, R_OK);
}

std::vector<fs::path> Toolkit::find_include_directories() const {
  const auto header = find_in_roots(roots, {"include", "targets/x86_64-linux/include", "targets/sbsa-linux/include"},
                                    "cuda_fp16.h", R_OK);
  if (!header) return {};
  std::vector<fs::path> directories{header->parent_path(), header->parent_path() / "cccl"};
  if (roots.size() > 1) {
    for (const fs::path& root : roots) append_unique(directories, root / "include");
  }
  return directories;
}

std::vector<Toolkit> list_toolkits() {
  if (const fs::path root = get_compiler_settings().toolkit_directory; !root.empty()) {
    std::vector<Toolkit> toolkits{{{root}}};
    append_wheel_toolkits(root, toolkits);
    return toolkits;
  }
  struct SearchResult {
    std::string environment;
    std::vector<Toolkit> toolkits;
  };
  std::string environment;
  for (const char* variable : search_variables) environment.append(get_environment_variable(variable)).push_back('\0');
  const LockedSingleton<SearchResult> result;
  if (result->environment != environment) {
    result->toolkits = search_toolkits();
    result->environment = std::move(environment);
  }
  return result->toolkits;
}

std::optional<fs::path> find_library(std::string_view name, const Toolkit& preferred) {
  if (auto path = preferred.find_library(name)) return path;
  for (const Toolkit& toolkit : list_toolkits()) {
    if (auto path = toolkit.find_library(name)) return path;
  }
  return std::nullopt;
}

std::vector<fs::path> find_toolkit_include_directories(const Toolkit& preferred) {
  if (auto directories = preferred.find_include_directories(); !directories.empty()) return directories;
  for (const Toolkit& toolkit : list_toolkits()) {
    if (auto directories = toolkit.find_include_directories(); !directories.empty()) return directories;
  }
  return {};
}

std::optional<int> read_header_version(const std::vector<fs::path>& include_directories) {
  constexpr std::string_view marker = "#define CUDART_VERSION";
  constexpr std::size_t prefix_bytes = 16 << 10;
  const auto path = find_in_roots(include_directories, {""}, "cuda_runtime_api.h", R_OK);
  if (!path) return std::nullopt;
  const Bytes prefix = File::open(*path, O_RDONLY).read(prefix_bytes);
  const std::string_view text = as_text(prefix.get_view());
  const std::size_t start = text.find(marker);
  if (start == std::string_view::npos) return std::nullopt;
  int version = 0;
  std::istringstream(std::string(text.substr(start + marker.size()))) >> version;
  return version;
}

void visit_toolkit_libraries(std::string_view stem, const std::function<bool(const ToolkitLibrary&)>& visit) {
  std::vector<fs::path> names;
  for (const int major : {CUDA_VERSION / 1000, 13, 12}) append_unique(names, fmt::format("lib{}.so.{}", stem, major));
  const auto visit_path = [&](const fs::path& path, const Toolkit& toolkit) {
    const auto library = SharedLibrary::open(path);
    return library && visit({*library, path, toolkit});
  };
  for (const Toolkit& toolkit : list_toolkits()) {
    for (const fs::path& name : names) {
      if (const auto path = toolkit.find_library(name.native()); path && visit_path(*path, toolkit)) return;
    }
  }
  if (!get_compiler_settings().toolkit_directory.empty()) return;
  for (const fs::path& name : names) {
    if (visit_path(name, {})) return;
  }
}

std::string describe_toolkit_search() {
  std::vector<std::string> search_paths;
  for (const Toolkit& toolkit : list_toolkits()) {
    const fs::path& root = toolkit.roots.front();
    search_paths.push_back(escape_string((toolkit.roots.size() > 1 ? root.parent_path() : root).native()));
  }
  std::string text = fmt::format("cumod looked in {}. Install the CUDA toolkit, or set CUMOD_TOOLKIT to its directory.",
                                 join_list(search_paths));
  const CompilerSettings settings = get_compiler_settings();
  if (!settings.portable_cache_directory.empty() && !settings.write_portable_cache) {
    text += fmt::format(" The portable cache {} has no usable entry for this input, target and options.",
                        escape_string(settings.portable_cache_directory.native()));
  }
  return text;
}

}  // namespace cumod::detail
