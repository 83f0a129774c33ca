#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include <cumod/export.hpp>
#include <cumod/image.hpp>
#include <cumod/target.hpp>

namespace cumod {

/// The options for generating machine code. If any is set, an image's PTX is compiled even if it has a matching cubin.
struct CompileOptions {
  /// The maximum register count per thread, from 1 to 255, or 0 for no limit. `__launch_bounds__` takes precedence.
  int max_registers = 0;
  /// Whether to generate line information for profilers.
  bool line_info = false;

  friend bool operator==(const CompileOptions&, const CompileOptions&) = default;
};

/// The target for which cumod compiles CUDA source in order to describe it, if the caller specifies none. Every
/// supported toolkit accepts it.
inline constexpr Target default_source_target{90};

/// Returns the linked cubin that a GPU of architecture `target` would load from `image` with `options`. Uses the disk
/// cache, and needs the CUDA toolkit but no GPU. The cubin ends with a type section if `image` has types. Thread-safe;
/// blocks until the compiler and the linker have finished.
///
/// Throws `invalid_image`, `incompatible_image`, `compile_failed`, `link_failed`, `unsupported` if a part of the
/// toolkit is missing or `CompilerSettings::forbid_compilation` applies, `invalid_argument` if `options` are out of
/// range or `image` has only cubins to apply them to or a `SourceOptions::options` that cannot take effect, and
/// `ambiguous_name` if `image` has several independent units.
CUMOD_EXPORT Image compile(const Image& image, Target target, const CompileOptions& options = {});

/// Returns a linked cubin for each unit of `image` that has code for `target`, compiled with `options`. Units that
/// import each other's symbols give one cubin. Use it to validate a host library or to fill the disk cache. Blocks and
/// throws like `compile`, except for `ambiguous_name`.
CUMOD_EXPORT std::vector<Image> compile_units(const Image& image, Target target, const CompileOptions& options = {});

/// Links the relocatable code of `inputs` into one cubin for `target` with `options`. Blocks and throws like `compile`.
/// Throws `link_failed` if an input is not relocatable, and `invalid_argument` if `inputs` is empty.
CUMOD_EXPORT Image link(const std::vector<Image>& inputs, Target target, const CompileOptions& options = {});

/// Writes the cubin, fatbin or PTX file `input` to `output`, which may be the same path, with a type section for the
/// types in `references`. Each reference is a source of the module or a build of one with -G. Needs no GPU, and blocks
/// to compile source. Throws like `Image::open` and `compile`, `invalid_argument` if a size in a reference differs from
/// that in `input`, and `not_found` if no reference describes `input`. After an error, `output` is unchanged.
CUMOD_EXPORT void add_types(const std::filesystem::path& input, const std::vector<Image>& references,
                            const std::filesystem::path& output);

/// The process-wide settings of compilation. A member with its default value defers to its environment variable.
struct CompilerSettings {
  /// The directory of the private disk cache. Overrides `CUMOD_CACHE_DIR`.
  std::filesystem::path cache_directory{};
  /// The only CUDA toolkit to use. Overrides `CUMOD_TOOLKIT`.
  std::filesystem::path toolkit_directory{};
  /// The directory of a portable cache, which is searched first and needs no toolkit. Its code is executed regardless
  /// of which user owns the files. Overrides `CUMOD_PORTABLE_CACHE_DIR`.
  std::filesystem::path portable_cache_directory{};
  /// Whether to add every result to the portable cache. A failure to write then throws `io`.
  bool write_portable_cache = false;
  /// Whether code that is in no cache throws `unsupported` instead of being compiled or linked, by the toolkit or the
  /// driver. `CUMOD_FORBID_COMPILATION=1` has the same effect.
  bool forbid_compilation = false;
};

/// Replaces the settings with `settings`, whose relative paths are resolved now. An `Image` retains the code that was
/// already compiled from it, so call this first. Thread-safe, and does not block. Throws `invalid_argument` if
/// `write_portable_cache` is set without a directory for that cache.
CUMOD_EXPORT void set_compiler_settings(const CompilerSettings& settings);

/// The result of `cache_info`.
struct CacheInfo {
  std::filesystem::path folder;   ///< The cache directory; empty if the cache is disabled.
  std::size_t entries = 0;        ///< The number of complete entries.
  std::uint64_t size_bytes = 0;   ///< The total size of the entries.
  std::uint64_t limit_bytes = 0;  ///< The size limit, from `CUMOD_CACHE_MIB`.
};

/// Returns the state of the private disk cache. Blocks to list the cache directory, and throws no `Error`.
[[nodiscard]] CUMOD_EXPORT CacheInfo cache_info();

/// Deletes the entries of the private disk cache, and no other file in its directory. Blocks for that I/O. Throws `io`.
CUMOD_EXPORT void clear_cache();

}  // namespace cumod
