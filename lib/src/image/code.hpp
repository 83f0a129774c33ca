#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <variant>

#include "format/description.hpp"
#include "format/fatbin.hpp"
#include "format/triton_kernel.hpp"
#include "image/type_source.hpp"
#include "support/lazy.hpp"
#include "symbols/name_index.hpp"

namespace cumod::detail {

class CodeState;
using CodePointer = std::shared_ptr<const CodeState>;

/// Defined by the compile layer.
class CompileResultCache;

/// CUDA C++ with its compiler options.
struct Source {
  Bytes text;
  SourceOptions options;
  std::filesystem::path path;  ///< Absolute for a file; otherwise only a name.
};

/// One immutable code object: a cubin, PTX, LTO-IR or source. Thread-safe.
class CodeState {
 public:
  /// Validates `bytes`, which are a cubin, PTX or LTO-IR outside a fatbin. Throws `invalid_image`.
  static CodePointer from_bytes(std::string name, CodeKind kind, Bytes bytes, Aliases aliases = {});
  /// Like `from_bytes` for a `cubin`, and validates `kernel` against it.
  static CodePointer from_triton(std::string name, Bytes cubin, TritonKernel kernel);
  /// Throws `invalid_image` if the text has a NUL byte.
  static CodePointer from_source(std::string name, Source source);
  /// Like `from_bytes` for the `cubin` that a compiler or linker made of `inputs`, whose aliases and types it inherits.
  static CodePointer from_compiler_output(std::string name, Bytes cubin, std::span<const CodeState* const> inputs);
  /// `entry` is decompressed and validated on first use. With `discard_bytes`, `get_description` does not retain the
  /// decompressed bytes, so that describing a library takes little memory. `type_sources` are those of the fatbin.
  static CodePointer from_fatbin_entry(std::string name, FatbinEntry entry, bool discard_bytes,
                                       TypeSources type_sources);

  struct StandaloneCode {
    Bytes bytes;
    Aliases aliases;
  };
  using Storage = std::variant<FatbinEntry, StandaloneCode, Source>;

  /// Public for `std::make_shared`; use the factory functions.
  CodeState(std::string name, CodeKind kind, Storage storage)
      : name_(std::move(name)), kind_(kind), storage_(std::move(storage)) {}

  /// Returns the escaped name of the image or unit.
  const std::string& get_name() const { return name_; }
  CodeKind get_kind() const { return kind_; }
  /// Returns nothing for source and for LTO-IR outside a fatbin, which can be compiled for any target.
  std::optional<Target> get_target() const { return target_; }
  /// Returns null unless the code was read from Triton's metadata or from an export file.
  const TritonKernel* get_triton() const { return triton_.get(); }
  /// Requires `CodeKind::source`.
  const Source& get_source() const { return std::get<Source>(storage_); }

  /// These three throw `invalid_image` or `io` if a fatbin entry cannot be read.
  const Bytes& get_bytes() const { return get_content().bytes; }
  const Description& get_description() const;
  const NameIndex& get_name_index(SymbolKind kind) const;
  /// Returns the code's own sources of types, and then those that it inherits. Reads none of them.
  const TypeSources& get_type_sources() const;

  /// Returns the slot that ties the lifetime of the compile layer's results to this code object.
  const Lazy<std::shared_ptr<CompileResultCache>>& get_result_cache_slot() const { return result_cache_; }

 private:
  struct Content {
    Bytes bytes;
    Description description;
  };
  using LazyNameIndex = Lazy<std::unique_ptr<NameIndex>>;

  Bytes read_bytes() const;
  Content read_content() const;
  TypeSources list_type_sources() const;
  const Content& get_content() const {
    return content_.get([&] { return read_content(); });
  }
  const LazyNameIndex& get_name_index_slot(SymbolKind kind) const;

  std::string name_;
  CodeKind kind_;
  std::optional<Target> target_;
  Storage storage_;
  std::unique_ptr<const TritonKernel> triton_;
  bool discard_bytes_ = false;
  TypeSources inherited_type_sources_;
  Lazy<TypeSources> type_sources_;
  Lazy<Content> content_;
  Lazy<Description> description_;  ///< Used only with `discard_bytes_`.
  LazyNameIndex kernel_names_;
  LazyNameIndex global_names_;
  LazyNameIndex reference_names_;
  LazyNameIndex function_names_;
  LazyNameIndex shared_variable_names_;
  Lazy<std::shared_ptr<CompileResultCache>> result_cache_;
};

}  // namespace cumod::detail
