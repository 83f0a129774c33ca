#include "registry/hook_list.hpp"

#include "registry/transaction_lock.hpp"
#include "support/scope_exit.hpp"
#include "support/text.hpp"

namespace cumod::detail {

void HookList::check_not_in_hook(std::string_view function_name) const {
  if (TransactionLock::is_held_by_this_thread() && running_hook_count_ != 0)
    throw_error(ErrorCode::invalid_argument, "An on_load hook cannot call Registry::{}.", function_name);
}

void HookList::add_hook(PluginFilter filter, LoadHook hook) {
  const TransactionLock transaction_lock;
  // The entry is added first, so that it also runs for a plugin that the hook itself loads.
  entries_.push_back({std::move(filter), std::move(hook)});
  const Entry& entry = entries_.back();
  try {
    for (const auto& [plugin, instance] : table_.list_all_instances()) {
      if (entry.filter.matches(plugin) && instance->get_context().is_alive()) run_hook(entry.hook, plugin, *instance);
    }
  } catch (...) {
    entries_.pop_back();
    throw;
  }
}

void HookList::run_hooks(const std::string& plugin, const PluginInstance& instance) {
  for (const Entry& entry : entries_) {
    if (entry.filter.matches(plugin)) run_hook(entry.hook, plugin, instance);
  }
}

void HookList::run_hook(const LoadHook& hook, const std::string& plugin, const PluginInstance& instance) {
  ++running_hook_count_;
  const ScopeExit decrement_count([&] { --running_hook_count_; });
  ContextState& context = instance.get_context();
  const auto format_refusal = [&](std::string_view cause) {
    return fmt::format("An on_load hook refused the plugin {} in {}: {}", escape_string(plugin), context.get_name(),
                       cause);
  };
  const Epoch hook_begin = advance_epoch();
  try {
    hook(plugin, instance.get_module());
  } catch (const Error& error) {
    throw Error(ErrorCode::plugin_refused, format_refusal(error.what()), error.driver_result());
  } catch (const std::exception& error) {
    throw Error(ErrorCode::plugin_refused, format_refusal(error.what()));
  } catch (...) {
    throw Error(ErrorCode::plugin_refused,
                format_refusal("the hook threw a value that is not derived from std::exception."));
  }
  // The first launch may be in a stream that is not ordered with the hook's writes.
  context.get_work_tracker().wait_for_work({.begin = hook_begin});
  if (context.get_work_tracker().has_capture_in_own_streams()) return;
  const RelaxedCaptureContextScope scope(context);
  context.get_default_stream_order().join_all_members();
  cuda().cuStreamSynchronize(nullptr);  // The hook may have called the driver or the runtime itself.
}

}  // namespace cumod::detail
