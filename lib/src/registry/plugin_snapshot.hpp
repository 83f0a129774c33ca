#pragma once

#include <algorithm>
#include <set>

#include "module/module_state.hpp"
#include "registry/directory_index.hpp"

namespace cumod::detail {

/// The immutable content of one plugin's files at one point in time, or an image from memory.
class PluginSnapshot {
 public:
  /// Reads `files`. A read error is stored, and `select_image` and `describe_units` throw it.
  PluginSnapshot(const Paths& files, const SourceOptions& source);
  explicit PluginSnapshot(const ImageState& image) : images_{image.shared_from_this()} {}

  bool is_in_memory() const { return stamps_.empty(); }

  /// Returns the image with the best code for `sm`. Throws `incompatible_image`, naming `device_name`.
  const ImageState& select_image(int sm, std::string_view device_name) const;
  /// Returns a code object for each unit that describes its kernels and globals. Compiles source and LTO-IR for
  /// `target`, which defaults to the newest architecture in the snapshot.
  std::vector<CodePointer> describe_units(std::optional<Target> target) const;

  /// Returns the plugin's files and the headers that its source includes.
  Paths list_dependencies() const;
  std::size_t get_file_bytes() const;
  /// Returns whether `files` is a subset of the snapshot's files with unchanged stamps, and no header has changed.
  bool is_up_to_date(const Paths& files) const;
  /// Returns whether reading the files again may give another result although their stamps are equal: they were read
  /// within one timestamp tick of a change, or the read failed for lack of a resource.
  bool may_be_stale() const { return may_be_stale_; }
  /// Returns whether `other` contains the content of every file of this snapshot, and has the same headers.
  bool has_same_content(const PluginSnapshot& other) const {
    return std::ranges::includes(other.content_hashes_, content_hashes_) && header_digest_ == other.header_digest_;
  }

 private:
  /// Returns a digest of the included headers and of Triton's signature files, and appends their paths to
  /// `header_paths` unless that is null.
  std::string hash_headers(Paths* header_paths) const;

  std::vector<std::pair<std::filesystem::path, FileStamp>> stamps_;
  std::multiset<std::size_t> content_hashes_;
  bool may_be_stale_ = false;
  Paths headers_;
  std::string header_digest_;
  std::vector<ImagePointer> images_;
  std::optional<Error> error_;
};

using SnapshotPointer = std::shared_ptr<const PluginSnapshot>;

}  // namespace cumod::detail
