#pragma once

#include <cstddef>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <cumod/description.hpp>
#include <cumod/export.hpp>
#include <cumod/handle.hpp>
#include <cumod/target.hpp>
#include <cumod/triton_info.hpp>
#include <cumod/types.hpp>

namespace cumod {

namespace detail {
class CodeState;
struct ImageState;
}  // namespace detail

/// The format of a code object: machine code, PTX, NVVM IR for link-time optimization, or CUDA C++.
enum class CodeKind { cubin, ptx, lto_ir, source };

/// The options for compiling CUDA C++ source with NVRTC.
struct SourceOptions {
  /// NVRTC options, such as "-DTILE=32".
  std::vector<std::string> options{};
  /// Include directories, which are searched after the source file's directory and before the toolkit's.
  std::vector<std::filesystem::path> include_folders{};
  /// Templates to instantiate, such as "scale<float>".
  std::vector<std::string> instantiate{};
  /// The text of headers in memory, by the name that an #include gives. They take precedence over files.
  std::map<std::string, std::string> headers{};
  /// Whether a second compilation with -G, on another thread, provides the names and layouts of the types.
  bool with_types = true;
};

/// One code object of an image: the code for one target. Thread-safe, and never waits for the GPU.
///
/// A fatbin entry is read, decompressed and validated on first use, so every member except `kind` and `target` may
/// throw `invalid_image` or `io`. References and spans are valid while a handle to this code object or its image
/// exists, so store the `Code` of a temporary `Image` or `Module` in a variable before iterating over its members.
class CUMOD_EXPORT Code : public detail::Handle<const detail::CodeState> {
 public:
  /// Returns the format of the code.
  [[nodiscard]] CodeKind kind() const;
  /// Returns the architecture that the code was built for. Its `sm` is 0 for source and for LTO-IR outside a fatbin.
  [[nodiscard]] Target target() const;

  /// Returns whether the code must be linked before it can be loaded.
  [[nodiscard]] bool relocatable() const;
  /// Returns whether the code calls the CUDA device runtime.
  [[nodiscard]] bool dynamic_parallelism() const;

  /// Returns the kernels, except those of the compiler and the device runtime. Empty for LTO-IR and source.
  const std::vector<KernelInfo>& kernels() const;
  /// Returns the globals, except those of the compiler and the device runtime. Empty for LTO-IR and source.
  const std::vector<GlobalInfo>& globals() const;
  /// Returns the module-scope texture and surface references. Empty for LTO-IR and source.
  const std::vector<ReferenceInfo>& references() const;

  /// Returns the kernel whose source name, signature or symbol is `name`. Throws `not_found`, `ambiguous_name` or
  /// `wrong_kind`.
  const KernelInfo& kernel(std::string_view name) const;
  /// Returns the global whose source name or symbol is `name`. Throws `not_found`, `ambiguous_name` or `wrong_kind`.
  const GlobalInfo& global(std::string_view name) const;

  /// Returns the name and type of each parameter of `kernel`, an element of `kernels()`. The result is empty unless the
  /// image has a type section or DWARF for the kernel.
  [[nodiscard]] std::span<const VariableInfo> find_parameter_types(const KernelInfo& kernel) const;
  /// Returns the type of `global`, an element of `globals()`, or null under the same condition. Its `name` is empty.
  [[nodiscard]] const VariableInfo* find_global_type(const GlobalInfo& global) const;

  /// Returns the launch metadata if the code was read from Triton's metadata or from an export file.
  [[nodiscard]] std::optional<TritonInfo> triton() const;

  /// Returns the uncompressed code.
  [[nodiscard]] std::span<const std::byte> bytes() const;
};

/// Validated, immutable device code: a cubin, a fatbin, PTX, LTO-IR, CUDA source, the fatbins inside a host file, or
/// Triton kernels. The format is detected from the content. Thread-safe, and needs no GPU. The accessors of a temporary
/// `Image` return copies instead of references.
class CUMOD_EXPORT Image : public detail::Handle<const detail::ImageState> {
 public:
  /// Reads and validates the file at `path`, and blocks for that I/O. `source` applies if the file is CUDA C++. Throws
  /// `io` or `invalid_image`.
  static Image open(const std::filesystem::path& path, const SourceOptions& source = {});

  /// Copies and validates `bytes`. `name` identifies the image in messages. Throws `invalid_image`.
  static Image from_bytes(std::span<const std::byte> bytes, std::string_view name = "image in memory");
  /// Copies and validates `text`, which may have any format. `name` identifies the image in messages. Throws
  /// `invalid_image`.
  static Image from_text(std::string_view text, std::string_view name = "text in memory");

  /// Copies `text` as CUDA C++. Each load compiles it with `options` and the current content of its headers. `name` is
  /// the file name in messages. Throws `invalid_image`.
  static Image from_source(std::string_view text, const SourceOptions& options = {},
                           std::string_view name = "source.cu");

  /// Returns the path or name that the image was created with, with unprintable characters escaped.
  [[nodiscard]] const std::string& name() const&;
  [[nodiscard]] std::string name() const&& { return name(); }

  /// Returns the units of the image. A host file has a unit for each translation unit and each device link, and a
  /// Triton export file one for each variant. Any other image is its own only unit.
  [[nodiscard]] std::vector<Image> pieces() const;

  /// Returns the code objects of all units in file order. The result is never empty.
  [[nodiscard]] std::vector<Code> codes() const;

  /// Returns the code object that a GPU of architecture `device` would use: a cubin before PTX, then the closest
  /// target. Throws `incompatible_image` with the reason for each code object, `ambiguous_name` if several units have
  /// code for `device`, or `invalid_image`.
  Code select(Target device) const;

  /// Returns the kernels of all units, each from the unit's first code object that has a kernel or a global. The first
  /// call decompresses those code objects, and may throw `invalid_image`.
  const std::vector<KernelInfo>& kernels() const&;
  std::vector<KernelInfo> kernels() const&& { return kernels(); }
  /// Returns the globals of the code objects that `kernels` uses. May throw `invalid_image`.
  const std::vector<GlobalInfo>& globals() const&;
  std::vector<GlobalInfo> globals() const&& { return globals(); }
  /// Returns the texture and surface references of the code objects that `kernels` uses. May throw `invalid_image`.
  const std::vector<ReferenceInfo>& references() const&;
  std::vector<ReferenceInfo> references() const&& { return references(); }
};

}  // namespace cumod
