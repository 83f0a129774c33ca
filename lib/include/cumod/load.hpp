#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include <cumod/compile.hpp>
#include <cumod/error.hpp>
#include <cumod/export.hpp>
#include <cumod/module.hpp>

namespace cumod {

/// An input of `Context::load`, `Context::load_all` or `Context::link`: a path or an `Image`, optionally with its own
/// options. Each member of its `CompileOptions` that is set overrides that of the call. `Context::link` throws
/// `invalid_argument` for an input with `CompileOptions`.
class CUMOD_EXPORT Input {
 public:
  /// Shares ownership of `image`.
  Input(const Image& image) : source_(image) {}
  /// Shares ownership of `image`, which is compiled with `compile_options`.
  Input(const Image& image, const CompileOptions& compile_options)
      : source_(image), compile_options_(compile_options) {}

  /// Stores `path` without opening the file.
  template <std::convertible_to<std::filesystem::path> Path>
  Input(const Path& path) : source_(std::filesystem::path(path)) {}
  /// Stores `path` without opening the file. `source_options` apply if the file is CUDA C++, and `compile_options` to
  /// any code.
  template <std::convertible_to<std::filesystem::path> Path>
  Input(const Path& path, SourceOptions source_options, const CompileOptions& compile_options = {})
      : source_(std::filesystem::path(path)),
        source_options_(std::move(source_options)),
        compile_options_(compile_options) {}

  /// Returns the image. For a path, each call blocks to read the file, and throws `io` or `invalid_image`.
  [[nodiscard]] Image image() const;
  /// Returns the path or the image's name, with unprintable characters escaped, followed by the options of this input
  /// in brackets if it has any. Does not open the file.
  [[nodiscard]] std::string name() const;
  /// Returns the `CompileOptions` of this input. Does not block or throw.
  [[nodiscard]] const CompileOptions& get_compile_options() const { return compile_options_; }

 private:
  std::variant<std::filesystem::path, Image> source_;
  SourceOptions source_options_;
  CompileOptions compile_options_;
};

/// The result of `Context::load_all` for one input: a module or an error.
struct LoadResult {
  std::string name;            ///< The result of `Input::name`.
  Module module;               ///< Empty if the load failed.
  std::optional<Error> error;  ///< Set if the load failed.
};

/// The options of `Context::load_all`.
struct LoadOptions {
  /// Applies to every input, except for the members that an `Input` sets itself.
  CompileOptions compile{};
  /// Called on the calling thread with the `result` of each input as it finishes; `done` of `total` inputs have then
  /// finished. If the callback throws, loading stops and `load_all` rethrows the exception.
  std::function<void(const LoadResult& result, std::size_t done, std::size_t total)> progress{};
};

/// Returns the files in `directory` that a `Registry` would use as plugins, sorted by plugin name, for example to pass
/// them to `Context::load_all`. Subdirectories, hidden files and temporary files are skipped. Blocks to list
/// `directory` and to identify each file without a known extension. Needs no GPU. Throws `io`.
[[nodiscard]] CUMOD_EXPORT std::vector<std::filesystem::path> find_module_files(const std::filesystem::path& directory);

}  // namespace cumod
