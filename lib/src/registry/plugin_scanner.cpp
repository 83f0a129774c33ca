#include "registry/plugin_scanner.hpp"

#include <algorithm>
#include <set>

#include "registry/open_writers.hpp"
#include "support/parallel.hpp"
#include "support/text.hpp"

namespace cumod::detail {

namespace {

/// A loaded plugin whose files have to be read again.
struct RescanJob {
  std::string plugin;
  SnapshotPointer latest;
  Paths files;
  bool has_same_stamps;
};

std::set<std::filesystem::path> collect_watched_directories(const Paths& plugin_directories,
                                                            const std::vector<NamedSnapshot>& plugins) {
  std::set<std::filesystem::path> directories(plugin_directories.begin(), plugin_directories.end());
  for (const auto& [plugin, snapshot] : plugins) {
    for (const std::filesystem::path& file : snapshot->list_dependencies()) {
      std::error_code ignored_error;
      directories.insert(file.parent_path());
      if (std::filesystem::is_symlink(file, ignored_error))
        directories.insert(std::filesystem::canonical(file, ignored_error).parent_path());
    }
  }
  return directories;
}

}  // namespace

void PluginScanner::add_directory(const std::filesystem::path& directory) {
  directory_index_.add(directory);
  wake_watcher();
}

void PluginScanner::add_image(const std::string& plugin, const ImageState& image) {
  stage_snapshot(plugin, std::make_shared<const PluginSnapshot>(image));
}

std::vector<std::string> PluginScanner::list_plugins() {
  std::vector<std::string> plugins = directory_index_.get_names();
  std::ranges::move(table_.list_in_memory_plugins(), std::back_inserter(plugins));
  std::ranges::sort(plugins);
  plugins.erase(std::unique(plugins.begin(), plugins.end()), plugins.end());
  return plugins;
}

SnapshotPointer PluginScanner::get_snapshot(const std::string& plugin) {
  if (SnapshotPointer current = table_.find_current_snapshot(plugin)) return current;
  Paths files = directory_index_.get_files(plugin);
  const auto is_missing = [](const std::filesystem::path& file) { return FileStamp::from_path(file) == FileStamp(); };
  if (files.empty() || std::ranges::any_of(files, is_missing)) {
    if (directory_index_.update_listing()) table_.mark_pending_changes();
    files = directory_index_.get_files(plugin);
  }
  if (files.empty()) throw_plugin_not_found(plugin);
  return read_complete_snapshot(files, options_.source, get_watcher());
}

void PluginScanner::throw_plugin_not_found(const std::string& plugin) {
  std::vector<std::string> search_paths;
  for (const auto& directory : directory_index_.get_directories())
    search_paths.push_back(escape_string(directory.native()));
  std::vector<std::string> names = list_plugins();
  const auto closest_index = find_closest_match(plugin, names);
  std::ranges::transform(names, names.begin(), quote_string);
  throw_error(ErrorCode::not_found, "There is no plugin {} in {}. {}", quote_string(plugin),
              search_paths.empty() ? "memory" : join_list(search_paths),
              closest_index ? fmt::format("Did you mean {}?", names[*closest_index])
                            : fmt::format("The registry has {}.", names.empty() ? "no plugins" : join_list(names)));
}

void PluginScanner::start_watcher() {
  if (!options_.watch || is_watching_) return;
  watcher_.emplace([this](Watcher& watcher) { scan_files(&watcher); });
  is_watching_ = true;
}

void PluginScanner::wake_watcher() {
  if (const Watcher* watcher = get_watcher()) watcher->wake();
}

void PluginScanner::scan_files(Watcher* watcher) {
  const std::scoped_lock lock(scan_mutex_);
  const std::vector<NamedSnapshot> plugins = table_.list_watched_plugins();
  if (watcher != nullptr)
    watcher->set_directories(collect_watched_directories(directory_index_.get_directories(), plugins));
  const auto is_incomplete = [&](const std::filesystem::path& file) { return is_being_written(file, watcher); };
  if (directory_index_.update_listing(is_incomplete)) table_.mark_pending_changes();

  std::vector<RescanJob> jobs;
  for (const auto& [plugin, latest] : plugins) {
    Paths files = directory_index_.get_files(plugin);
    const bool has_same_stamps = latest->is_up_to_date(files);
    if (has_same_stamps && !latest->may_be_stale()) continue;
    if (files.empty() || std::ranges::any_of(files, is_incomplete)) continue;
    jobs.push_back({plugin, latest, std::move(files), has_same_stamps});
  }
  for_each_in_parallel(jobs.size(), [&](std::size_t index) {
    const RescanJob& job = jobs[index];
    const auto snapshot = std::make_shared<const PluginSnapshot>(job.files, options_.source);
    if (std::ranges::any_of(snapshot->list_dependencies(), is_incomplete) || !snapshot->is_up_to_date(job.files))
      return;
    if (job.has_same_stamps && snapshot->has_same_content(*job.latest)) {
      table_.replace_latest_snapshot(job.plugin, job.latest, snapshot);
    } else {
      stage_snapshot(job.plugin, snapshot);
    }
  });
}

void PluginScanner::stage_snapshot(const std::string& plugin, const SnapshotPointer& snapshot) {
  // Only the contexts are retained, so that an unload during the compilation releases the plugin's modules.
  const std::vector<std::shared_ptr<ContextState>> contexts = table_.list_contexts(plugin);
  const auto candidate = std::make_shared<CandidateVersion>(snapshot, options_.compile);
  PendingUpdate update = candidate;
  try {
    for (const auto& context : contexts) {
      if (context->is_alive()) convert_bad_alloc(escape_string(plugin), [&] { candidate->compile_for(*context); });
    }
  } catch (const Error& error) {
    // If the device ran out of memory, the candidate stays staged, and the swap compiles it again.
    if (error.driver_result() != CUDA_ERROR_OUT_OF_MEMORY) update = error;
  }
  table_.stage_update(plugin, snapshot, std::move(update));
}

}  // namespace cumod::detail
