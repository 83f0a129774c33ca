#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

#include "compile/digest.hpp"
#include "compile/request.hpp"
#include "support/bytes.hpp"

namespace cumod::detail {

/// The result of one compilation or link. docs/cache.md specifies how it is stored.
struct PortableEntry {
  int toolkit_major_version;  ///< Of the tool that generated `content`.
  Bytes content;
  Bytes dependencies{};  ///< The inputs that the key does not cover.
};

/// The file of one result in the portable cache. Unlike a key of the private cache, its key depends on no tool and no
/// path.
class PortableCacheFile {
 public:
  /// Calls `make_key` only if a portable cache is set.
  explicit PortableCacheFile(const std::function<Digest()>& make_key);

  /// Returns nothing if no portable cache is set, if the file is missing or invalid, or if the
  /// driver of `request` cannot load the content. Throws no `Error`.
  std::optional<PortableEntry> read(const CompileRequest& request) const;

  /// Returns whether `write` stores its argument.
  bool is_writable() const { return is_writable_; }

  /// Replaces the file atomically, if `CompilerSettings::write_portable_cache` is set. Throws `io`.
  void write(const PortableEntry& entry) const;

 private:
  std::string key_;
  std::filesystem::path path_;  ///< Empty if no portable cache is set.
  bool is_writable_ = false;
};

}  // namespace cumod::detail
