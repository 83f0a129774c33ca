#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "registry/candidate_version.hpp"
#include "registry/plugin_filter.hpp"
#include "registry/plugin_instance.hpp"

namespace cumod::detail {

struct NamedInstance {
  std::string plugin;
  InstancePointer instance;
};

struct NamedSnapshot {
  std::string plugin;
  SnapshotPointer snapshot;
};

/// What the next refresh does with a loaded plugin: nothing, swap in a staged candidate, or report an error.
using PendingUpdate = std::variant<std::monostate, CandidatePointer, Error>;

/// The state of each plugin of a registry. Thread-safe; its mutex is never held during a hook, a compilation or a wait
/// for the GPU. Instances are added and removed only under the transaction lock, so a plugin stays loaded or unloaded
/// while the caller holds that lock.
class PluginTable {
 public:
  using InstancePredicate = std::function<bool(const PluginInstance&)>;

  /// Returns whether a refresh has work to do. Lock-free.
  [[nodiscard]] bool has_pending_changes() const { return has_pending_changes_.load(std::memory_order_acquire); }
  void mark_pending_changes() { has_pending_changes_ = true; }
  void clear_pending_changes() { has_pending_changes_ = false; }

  /// Returns the instance of `plugin` in `context`, or null. Its hooks may still be running.
  [[nodiscard]] InstancePointer find_instance(const std::string& plugin, const ContextState& context) const;
  [[nodiscard]] std::vector<InstancePointer> list_instances(const std::string& plugin) const;
  [[nodiscard]] std::vector<NamedInstance> list_all_instances() const;
  /// Returns the contexts in which `plugin` is loaded.
  [[nodiscard]] std::vector<std::shared_ptr<ContextState>> list_contexts(const std::string& plugin) const;
  /// Returns the names of the plugins that `Registry::add` registered.
  [[nodiscard]] std::vector<std::string> list_in_memory_plugins() const;
  /// Returns the snapshot that a new instance of `plugin` must use, or null if the plugin's files have to be read.
  [[nodiscard]] SnapshotPointer find_current_snapshot(const std::string& plugin) const;

  /// Adds `instance`, which was loaded from `snapshot`. Returns false, and has no effect, if `plugin` has a different
  /// current snapshot.
  [[nodiscard]] bool try_add_instance(const std::string& plugin, const InstancePointer& instance,
                                      const SnapshotPointer& snapshot);
  /// Removes the instances of the plugins in `filter` for which `predicate` is true. A plugin that loses its last
  /// instance becomes unloaded, and its pending update is discarded.
  void remove_instances(const PluginFilter& filter, const InstancePredicate& predicate);

  /// Returns the latest snapshot of each loaded plugin that comes from files.
  [[nodiscard]] std::vector<NamedSnapshot> list_watched_plugins() const;
  /// Replaces the latest snapshot of `plugin` by `equivalent`, which has the same content, if it is still `expected`.
  void replace_latest_snapshot(const std::string& plugin, const SnapshotPointer& expected, SnapshotPointer equivalent);
  /// Makes `snapshot` the latest snapshot of `plugin`, and `update` its pending update if `plugin` is loaded. A
  /// snapshot of files never overrides an in-memory image.
  void stage_update(const std::string& plugin, SnapshotPointer snapshot, PendingUpdate update);

  [[nodiscard]] std::vector<std::string> list_staged_plugins() const;
  /// Returns the staged candidate of `plugin`, or null.
  [[nodiscard]] CandidatePointer find_candidate(const std::string& plugin) const;
  /// Sets the current snapshot of `plugin`, which must be loaded.
  void set_current_snapshot(const std::string& plugin, SnapshotPointer snapshot);
  /// Records that `candidate` was refused with `refusal`, or else accepted. A newer pending update of `plugin` is kept.
  void resolve_candidate(const std::string& plugin, const CandidatePointer& candidate, std::optional<Error> refusal);
  /// Returns and clears the errors that no refresh has reported.
  [[nodiscard]] std::vector<Refusal> take_refusals();

  [[nodiscard]] std::uint64_t get_version_number(const std::string& plugin) const;
  void set_version_number(const std::string& plugin, std::uint64_t version_number);
  [[nodiscard]] MigrationRules get_migration_rules(const std::string& plugin) const;
  void set_migration_rule(const std::string& plugin, const std::string& global, MigrationRule rule);

 private:
  /// The plugin has no instance. The next load reads its files.
  struct Unloaded {};
  /// The plugin has no instance. The next load uses `snapshot`, which `Registry::add` registered.
  struct InMemory {
    SnapshotPointer snapshot;
  };
  /// The plugin has at least one instance.
  struct Loaded {
    std::vector<InstancePointer> instances;
    SnapshotPointer current;  ///< The snapshot that `instances` were loaded from.
    SnapshotPointer latest;   ///< The last snapshot that was scanned or added, even if it was refused.
    PendingUpdate update{};   ///< The result of compiling `latest`, until a refresh handles it.
  };
  using State = std::variant<Unloaded, InMemory, Loaded>;

  struct Entry {
    State state;
    std::uint64_t version_number = 1;
    MigrationRules migration_rules;
  };

  static State make_unloaded_state(SnapshotPointer latest);
  static SnapshotPointer get_current_snapshot(const State& state);
  /// Returns null unless `plugin` is loaded. Requires `mutex_`.
  const Loaded* find_loaded(const std::string& plugin) const;

  std::atomic<bool> has_pending_changes_ = false;
  mutable std::mutex mutex_;
  std::map<std::string, Entry> entries_;  ///< Never erased: version numbers and migration rules outlast an unload.
};

}  // namespace cumod::detail
