#include "registry/plugin_table.hpp"

#include <algorithm>

namespace cumod::detail {

PluginTable::State PluginTable::make_unloaded_state(SnapshotPointer latest) {
  if (latest->is_in_memory()) return InMemory{std::move(latest)};
  return Unloaded{};
}

SnapshotPointer PluginTable::get_current_snapshot(const State& state) {
  if (const auto* loaded = std::get_if<Loaded>(&state)) return loaded->current;
  if (const auto* in_memory = std::get_if<InMemory>(&state)) return in_memory->snapshot;
  return nullptr;
}

const PluginTable::Loaded* PluginTable::find_loaded(const std::string& plugin) const {
  const auto entry = entries_.find(plugin);
  return entry != entries_.end() ? std::get_if<Loaded>(&entry->second.state) : nullptr;
}

InstancePointer PluginTable::find_instance(const std::string& plugin, const ContextState& context) const {
  const std::scoped_lock lock(mutex_);
  const Loaded* loaded = find_loaded(plugin);
  if (loaded == nullptr) return nullptr;
  const auto found = std::ranges::find_if(loaded->instances, [&](const InstancePointer& instance) {
    return instance->get_context().is_same_context(context) && instance->get_context().is_alive();
  });
  return found != loaded->instances.end() ? *found : nullptr;
}

std::vector<InstancePointer> PluginTable::list_instances(const std::string& plugin) const {
  const std::scoped_lock lock(mutex_);
  const Loaded* loaded = find_loaded(plugin);
  return loaded != nullptr ? loaded->instances : std::vector<InstancePointer>();
}

std::vector<NamedInstance> PluginTable::list_all_instances() const {
  std::vector<NamedInstance> instances;
  const std::scoped_lock lock(mutex_);
  for (const auto& [plugin, entry] : entries_) {
    if (const auto* loaded = std::get_if<Loaded>(&entry.state)) {
      for (const InstancePointer& instance : loaded->instances) instances.push_back({plugin, instance});
    }
  }
  return instances;
}

std::vector<std::shared_ptr<ContextState>> PluginTable::list_contexts(const std::string& plugin) const {
  std::vector<std::shared_ptr<ContextState>> contexts;
  const std::scoped_lock lock(mutex_);
  if (const Loaded* loaded = find_loaded(plugin)) {
    for (const InstancePointer& instance : loaded->instances)
      contexts.push_back(instance->get_context().shared_from_this());
  }
  return contexts;
}

std::vector<std::string> PluginTable::list_in_memory_plugins() const {
  std::vector<std::string> plugins;
  const std::scoped_lock lock(mutex_);
  for (const auto& [plugin, entry] : entries_) {
    const auto* loaded = std::get_if<Loaded>(&entry.state);
    if (loaded != nullptr ? loaded->latest->is_in_memory() : std::holds_alternative<InMemory>(entry.state))
      plugins.push_back(plugin);
  }
  return plugins;
}

SnapshotPointer PluginTable::find_current_snapshot(const std::string& plugin) const {
  const std::scoped_lock lock(mutex_);
  const auto entry = entries_.find(plugin);
  return entry != entries_.end() ? get_current_snapshot(entry->second.state) : nullptr;
}

bool PluginTable::try_add_instance(const std::string& plugin, const InstancePointer& instance,
                                   const SnapshotPointer& snapshot) {
  const std::scoped_lock lock(mutex_);
  State& state = entries_[plugin].state;
  if (const SnapshotPointer current = get_current_snapshot(state); current && current != snapshot) return false;
  if (auto* loaded = std::get_if<Loaded>(&state)) {
    loaded->instances.push_back(instance);
  } else {
    state = Loaded{.instances = {instance}, .current = snapshot, .latest = snapshot};
  }
  return true;
}

void PluginTable::remove_instances(const PluginFilter& filter, const InstancePredicate& predicate) {
  // Destroying an instance can destroy its context, which waits for the GPU.
  std::vector<InstancePointer> destroyed_after_unlock;
  const std::scoped_lock lock(mutex_);
  const auto [first, last] =
      filter.name ? entries_.equal_range(*filter.name) : std::pair(entries_.begin(), entries_.end());
  for (auto entry = first; entry != last; ++entry) {
    State& state = entry->second.state;
    auto* loaded = std::get_if<Loaded>(&state);
    if (loaded == nullptr) continue;
    destroyed_after_unlock.insert(destroyed_after_unlock.end(), loaded->instances.begin(), loaded->instances.end());
    std::erase_if(loaded->instances, [&](const InstancePointer& instance) { return predicate(*instance); });
    if (loaded->instances.empty()) state = make_unloaded_state(loaded->latest);
  }
}

std::vector<NamedSnapshot> PluginTable::list_watched_plugins() const {
  std::vector<NamedSnapshot> plugins;
  const std::scoped_lock lock(mutex_);
  for (const auto& [plugin, entry] : entries_) {
    const auto* loaded = std::get_if<Loaded>(&entry.state);
    if (loaded != nullptr && !loaded->latest->is_in_memory()) plugins.push_back({plugin, loaded->latest});
  }
  return plugins;
}

void PluginTable::replace_latest_snapshot(const std::string& plugin, const SnapshotPointer& expected,
                                          SnapshotPointer equivalent) {
  const std::scoped_lock lock(mutex_);
  auto* loaded = std::get_if<Loaded>(&entries_.at(plugin).state);
  if (loaded != nullptr && loaded->latest == expected) loaded->latest = std::move(equivalent);
}

void PluginTable::stage_update(const std::string& plugin, SnapshotPointer snapshot, PendingUpdate update) {
  const std::scoped_lock lock(mutex_);
  State& state = entries_[plugin].state;
  auto* loaded = std::get_if<Loaded>(&state);
  if (loaded == nullptr) {
    if (snapshot->is_in_memory()) state = InMemory{std::move(snapshot)};
    return;
  }
  if (loaded->latest->is_in_memory() && !snapshot->is_in_memory()) return;
  loaded->latest = std::move(snapshot);
  loaded->update = std::move(update);
  mark_pending_changes();
}

std::vector<std::string> PluginTable::list_staged_plugins() const {
  std::vector<std::string> plugins;
  const std::scoped_lock lock(mutex_);
  for (const auto& [plugin, entry] : entries_) {
    const auto* loaded = std::get_if<Loaded>(&entry.state);
    if (loaded != nullptr && std::holds_alternative<CandidatePointer>(loaded->update)) plugins.push_back(plugin);
  }
  return plugins;
}

CandidatePointer PluginTable::find_candidate(const std::string& plugin) const {
  const std::scoped_lock lock(mutex_);
  const Loaded* loaded = find_loaded(plugin);
  const auto* candidate = loaded != nullptr ? std::get_if<CandidatePointer>(&loaded->update) : nullptr;
  return candidate != nullptr ? *candidate : nullptr;
}

void PluginTable::set_current_snapshot(const std::string& plugin, SnapshotPointer snapshot) {
  const std::scoped_lock lock(mutex_);
  std::get<Loaded>(entries_.at(plugin).state).current = std::move(snapshot);
}

void PluginTable::resolve_candidate(const std::string& plugin, const CandidatePointer& candidate,
                                    std::optional<Error> refusal) {
  const std::scoped_lock lock(mutex_);
  auto& loaded = std::get<Loaded>(entries_.at(plugin).state);
  if (!refusal) loaded.current = candidate->get_snapshot();
  const auto* staged = std::get_if<CandidatePointer>(&loaded.update);
  if (staged == nullptr || *staged != candidate) return;
  if (refusal) {
    loaded.update = std::move(*refusal);
  } else {
    loaded.update = std::monostate();
  }
}

std::vector<Refusal> PluginTable::take_refusals() {
  std::vector<Refusal> refusals;
  const std::scoped_lock lock(mutex_);
  for (auto& [plugin, entry] : entries_) {
    auto* loaded = std::get_if<Loaded>(&entry.state);
    if (loaded == nullptr || !std::holds_alternative<Error>(loaded->update)) continue;
    refusals.push_back({plugin, std::get<Error>(loaded->update)});
    loaded->update = std::monostate();
  }
  return refusals;
}

std::uint64_t PluginTable::get_version_number(const std::string& plugin) const {
  const std::scoped_lock lock(mutex_);
  return entries_.at(plugin).version_number;
}

void PluginTable::set_version_number(const std::string& plugin, std::uint64_t version_number) {
  const std::scoped_lock lock(mutex_);
  entries_.at(plugin).version_number = version_number;
}

MigrationRules PluginTable::get_migration_rules(const std::string& plugin) const {
  const std::scoped_lock lock(mutex_);
  return entries_.at(plugin).migration_rules;
}

void PluginTable::set_migration_rule(const std::string& plugin, const std::string& global, MigrationRule rule) {
  const std::scoped_lock lock(mutex_);
  entries_[plugin].migration_rules.set_rule(global, rule);
}

}  // namespace cumod::detail
