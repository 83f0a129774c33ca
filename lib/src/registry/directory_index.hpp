#pragma once

#include <atomic>
#include <filesystem>
#include <functional>
#include <map>
#include <mutex>
#include <set>

#include <cumod/changes.hpp>

#include "support/file.hpp"

namespace cumod::detail {

using Paths = std::vector<std::filesystem::path>;

/// The plugin files in a registry's directories. A file with a known extension counts as a plugin without being read.
/// The format of any other file is identified when its name is first needed. Thread-safe.
class DirectoryIndex {
 public:
  using Filter = std::function<bool(const std::filesystem::path&)>;

  /// Adds the files in `directory`, with lower precedence than those of earlier directories. Throws `io`.
  void add(const std::filesystem::path& directory);
  /// Lists the directories again, omitting new files for which `is_incomplete` is true. Returns whether
  /// `take_changes` has anything to report.
  bool update_listing(const Filter& is_incomplete = nullptr);
  /// Moves the plugins that were added and removed since the last call into `changes`.
  void take_changes(Changes& changes);

  Paths get_directories() const;
  /// Returns the sorted names of the plugins.
  std::vector<std::string> get_names();
  /// Returns the files of `plugin` in order of precedence.
  Paths get_files(const std::string& plugin);

 private:
  struct Entry {
    enum class FileType { unread, plugin, other };

    Entry(std::filesystem::path file, FileType initial) : path(std::move(file)), file_type(initial) {}

    const std::filesystem::path path;
    std::atomic<FileType> file_type;
    std::mutex mutex;  ///< Held while the file is read. Guards `identified_stamp`.
    FileStamp identified_stamp;

    /// Reads the start of the file, unless the cached result is still valid.
    bool is_plugin();
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;
  using Listing = std::map<std::string, Entries>;

  static void append_directory(Listing& listing, const std::filesystem::path& directory, std::error_code& error);
  static void inherit_file_types(const Entries& old_entries, Entries& entries, const Filter& is_incomplete);
  std::shared_ptr<const Listing> get_listing() const;

  /// Held while the next listing is built. Look-ups continue to read `listing_`.
  std::mutex update_mutex_;
  mutable std::mutex mutex_;  ///< Guards the members below. Never held during I/O.
  Paths directories_;
  std::shared_ptr<const Listing> listing_ = std::make_shared<Listing>();
  std::set<std::string> added_;
  std::set<std::string> removed_;
};

}  // namespace cumod::detail
