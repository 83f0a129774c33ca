#pragma once

#include <atomic>
#include <filesystem>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include <cumod/registry.hpp>

#include "registry/directory_index.hpp"
#include "registry/plugin_table.hpp"
#include "registry/watcher.hpp"

namespace cumod::detail {

/// Finds and reads plugins, and stages new versions of the loaded ones in the `PluginTable`. Thread-safe. Never waits
/// for the GPU.
class PluginScanner {
 public:
  PluginScanner(const RegistryOptions& options, PluginTable& table) : options_(options), table_(table) {}

  /// Throws `io` if `directory` cannot be listed.
  void add_directory(const std::filesystem::path& directory);
  /// Makes `image` the latest version of `plugin`, and compiles it for the contexts in which `plugin` is loaded.
  void add_image(const std::string& plugin, const ImageState& image);

  /// Returns the sorted names of the plugins in the directories and in memory.
  [[nodiscard]] std::vector<std::string> list_plugins();
  /// Returns the snapshot that a load of `plugin` would use, reading its files if needed. Throws `not_found` or `io`.
  [[nodiscard]] SnapshotPointer get_snapshot(const std::string& plugin);

  /// Lists the directories, and stages a candidate or an error for each loaded plugin whose files have changed.
  void scan() { scan_files(get_watcher()); }
  /// Moves the plugins that were added and removed since the last call into `changes`.
  void take_directory_changes(Changes& changes) { directory_index_.take_changes(changes); }

  /// Starts the watcher thread, unless it is running or `RegistryOptions::watch` is false. Requires the transaction
  /// lock.
  void start_watcher();
  /// Makes the watcher thread, if it is running, scan and update its set of watched directories.
  void wake_watcher();
  /// Returns whether this process was forked after the watcher thread had started. Lock-free.
  [[nodiscard]] bool is_forked_child() const {
    return is_watching_.load(std::memory_order_acquire) && watcher_->is_forked_child();
  }

 private:
  /// Returns null until the watcher thread has started.
  Watcher* get_watcher() { return is_watching_ ? &*watcher_ : nullptr; }
  void scan_files(Watcher* watcher);
  void stage_snapshot(const std::string& plugin, const SnapshotPointer& snapshot);
  [[noreturn]] void throw_plugin_not_found(const std::string& plugin);

  const RegistryOptions& options_;
  PluginTable& table_;
  DirectoryIndex directory_index_;
  std::mutex scan_mutex_;
  std::atomic<bool> is_watching_ = false;  ///< Publishes `watcher_`.
  std::optional<Watcher> watcher_;         ///< Declared last, so that its thread is joined first.
};

}  // namespace cumod::detail
