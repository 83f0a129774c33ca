#include "registry/plugin_reloader.hpp"

#include <algorithm>

#include "compile/type_embedding.hpp"
#include "registry/reload_transaction.hpp"
#include "registry/transaction_lock.hpp"
#include "support/log.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {

namespace {

bool has_same_triton_metadata(const CodeState& left, const CodeState& right) {
  if (left.get_triton() == nullptr || right.get_triton() == nullptr) return left.get_triton() == right.get_triton();
  return *left.get_triton() == *right.get_triton();
}

/// Compares the types and Triton's metadata too.
bool is_same_code(std::span<const CodePointer> left, std::span<const CodePointer> right) {
  const auto get_bytes = [](const CodePointer& code) { return as_text(code->get_bytes().get_view()); };
  return std::ranges::equal(left, right, [&](const CodePointer& first, const CodePointer& second) {
    return get_bytes(first) == get_bytes(second) && has_same_triton_metadata(*first, *second) &&
           get_bytes(embed_types(first)) == get_bytes(embed_types(second));
  });
}

/// Runs the deferred releases in the contexts of `instances`. A failure is only logged.
void release_unused_versions(const std::vector<InstancePointer>& instances) noexcept {
  for (const InstancePointer& instance : instances) {
    try {
      instance->get_context().release_dropped();
    } catch (const std::exception& error) {
      log(LogLevel::info, "The release of a replaced version is deferred. {}", error.what());
    }
  }
}

void log_postponed_reload(const std::string& plugin, const std::exception& cause) {
  log(LogLevel::warn, "Postponed the reload of {}. {}", escape_string(plugin), cause.what());
}

}  // namespace

Changes PluginReloader::refresh(RefreshMode mode) {
  if (TransactionLock::is_held_by_this_thread())
    throw_error(ErrorCode::invalid_argument, "An on_load hook cannot call Registry::refresh.");
  Changes changes;
  const TransactionLock transaction_lock(mode == RefreshMode::blocking);
  if (!transaction_lock.owns_lock()) {
    changes.postponed = table_.list_staged_plugins();
    return changes;
  }
  scanner_.start_watcher();
  table_.clear_pending_changes();
  for (const std::string& plugin : table_.list_staged_plugins()) {
    try {
      if (try_reload(plugin, mode, changes)) continue;
    } catch (const std::exception& error) {
      table_.mark_pending_changes();
      // An exception would discard the report of the swaps that have already taken effect.
      if (changes.replaced.empty()) throw;
      log_postponed_reload(plugin, error);
    }
    table_.mark_pending_changes();
    changes.postponed.push_back(plugin);
  }
  changes.refused = table_.take_refusals();
  for (const Refusal& refusal : changes.refused)
    log(LogLevel::info, "Refused a new version of {}. {}", escape_string(refusal.plugin), refusal.error.what());
  scanner_.take_directory_changes(changes);
  if (!changes.replaced.empty()) changes.held = list_held_versions();
  if (changes.postponed.empty()) idle_probe_.reset();
  return changes;
}

bool PluginReloader::try_reload(const std::string& plugin, RefreshMode mode, Changes& changes) {
  table_.remove_instances({plugin}, [](const PluginInstance& instance) { return !instance.get_context().is_alive(); });
  const CandidatePointer candidate = table_.find_candidate(plugin);
  if (!candidate) return true;

  std::optional<Error> refusal;
  try {
    if (!convert_bad_alloc(escape_string(plugin), [&] { return try_swap(plugin, *candidate, mode, changes); }))
      return false;
  } catch (const Error& error) {
    if (error.code() == ErrorCode::capture) throw;
    if (error.code() == ErrorCode::out_of_memory || error.driver_result() == CUDA_ERROR_OUT_OF_MEMORY) {
      if (candidate->record_out_of_memory()) log_postponed_reload(plugin, error);
      return false;
    }
    refusal = error;
  }
  table_.resolve_candidate(plugin, candidate, std::move(refusal));
  return true;
}

bool PluginReloader::try_swap(const std::string& plugin, CandidateVersion& candidate, RefreshMode mode,
                              Changes& changes) {
  std::vector<InstancePointer> outdated;
  for (const InstancePointer& instance : table_.list_instances(plugin)) {
    const std::vector<CodePointer> units = candidate.get_code_objects(instance->get_context());
    contracts_.check_plugin(plugin, units, instance->get_module()->get_codes());
    if (!is_same_code(units, instance->get_module()->get_codes())) outdated.push_back(instance);
  }
  if (outdated.empty()) return true;

  const auto is_blocked = [&](const InstancePointer& instance) { return must_postpone(*instance, mode); };
  if (std::ranges::any_of(outdated, is_blocked)) return false;
  const ExclusiveReloadLock reload_lock(mode == RefreshMode::blocking);
  if (!reload_lock.owns_lock() || std::ranges::any_of(outdated, is_blocked)) return false;
  // Runs under the reload lock, so that no new work of a plugin delays the release.
  const ScopeExit release_versions([&] { release_unused_versions(outdated); });
  changes.replaced.push_back(ReloadTransaction(plugin, candidate, table_, hooks_, retired_versions_).run(outdated));
  return true;
}

bool PluginReloader::must_postpone(const PluginInstance& instance, RefreshMode mode) {
  const bool is_exposed = instance.get_module()->is_exposed();
  if (mode == RefreshMode::non_blocking) return !idle_probe_.is_idle(instance.get_context(), is_exposed);
  const WorkTracker& work = instance.get_context().get_work_tracker();
  return is_exposed ? work.has_known_capture() : work.has_capture_in_own_streams();
}

}  // namespace cumod::detail
