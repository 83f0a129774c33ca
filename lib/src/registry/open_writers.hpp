// Detection of plugin files that are still being written. A prefix of PTX or source can be a valid module.
#pragma once

#include "registry/plugin_snapshot.hpp"
#include "registry/watcher.hpp"

namespace cumod::detail {

/// Returns whether a process has `path` open for writing, and wrote to it within `max_write_gap`. `watcher` may be
/// null. If neither the kernel nor `watcher` has that information, returns whether the file changed within
/// `quiet_period`.
bool is_being_written(const std::filesystem::path& path, Watcher* watcher, std::chrono::milliseconds quiet_period = {});

/// Reads `files` once neither they nor their headers are being written. Throws `io` if that takes more than a second.
SnapshotPointer read_complete_snapshot(const Paths& files, const SourceOptions& source, Watcher* watcher);

}  // namespace cumod::detail
