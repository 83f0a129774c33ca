#include "registry/plugin_instance.hpp"

#include <algorithm>

#include "kernel/triton_launcher.hpp"
#include "support/text.hpp"
#include "symbols/type_layout.hpp"

namespace cumod::detail {

namespace {

std::string format_required_size(const Dim3& size) {
  return size.given() ? fmt::format("({}, {}, {})", size.x, size.y, size.z) : "none";
}

/// Returns why a launch that works with `old_kernel` might not work with `new_kernel`, if there is a reason.
std::optional<std::string> find_launch_incompatibility(const LoadedKernel& old_kernel, const LoadedKernel& new_kernel) {
  const TritonLauncher* old_launcher = old_kernel.find_triton_launcher();
  const TritonLauncher* new_launcher = new_kernel.find_triton_launcher();
  if (old_launcher != nullptr && new_launcher != nullptr) return old_launcher->find_difference(*new_launcher);
  if (old_launcher != new_launcher) return "only one of the two versions has Triton's metadata";
  const KernelInfo& old_info = old_kernel.get_info();
  const KernelInfo& new_info = new_kernel.get_info();
  if (auto difference = old_kernel.get_signature().find_difference(new_kernel.get_signature()))
    return fmt::format("the parameters differ from those of {}: {}", escape_string(old_info.signature()), *difference);
  if (old_info.parameters != new_info.parameters) return "the alignment of a parameter changed";
  // Removing the requirement is a change too: a launch that omits Launch::block would run with one thread.
  if (new_info.required_block != old_info.required_block) {
    return fmt::format("the required block size changed from {} to {}", format_required_size(old_info.required_block),
                       format_required_size(new_info.required_block));
  }
  if (new_info.required_cluster != old_info.required_cluster) {
    return fmt::format("the required cluster size changed from {} to {}",
                       format_required_size(old_info.required_cluster),
                       format_required_size(new_info.required_cluster));
  }
  if (new_info.needs_cluster && !old_info.needs_cluster) return "only the new version requires Launch::cluster";
  if (new_info.grid_counts_clusters != old_info.grid_counts_clusters) {
    return new_info.grid_counts_clusters ? "the unit of Launch::grid changed from blocks to clusters"
                                         : "the unit of Launch::grid changed from clusters to blocks";
  }
  const auto& high_water_marks = old_kernel.get_high_water_marks();
  if (const std::int64_t threads = high_water_marks.block_threads; threads > new_kernel.get_max_block_threads()) {
    return fmt::format("the maximum block size is {} threads, but the kernel has been launched with {}",
                       new_kernel.get_max_block_threads(), threads);
  }
  if (const std::size_t bytes = high_water_marks.shared_bytes; bytes > new_kernel.get_max_shared_bytes()) {
    return fmt::format("the maximum dynamic shared memory is {} bytes, but the kernel has been launched with {}",
                       new_kernel.get_max_shared_bytes(), bytes);
  }
  return std::nullopt;
}

/// Returns the slot in `cached_slot`. If that has expired, creates a slot for the result of `resolve_symbol()`.
template <class SlotType, class Resolve>
std::shared_ptr<SlotType> get_or_create_slot(std::weak_ptr<SlotType>& cached_slot, Resolve resolve_symbol) {
  std::shared_ptr<SlotType> slot = cached_slot.lock();
  if (slot) return slot;
  slot = std::make_shared<SlotType>();
  slot->current = resolve_symbol();
  slot->is_reloadable = true;
  cached_slot = slot;
  return slot;
}

/// Binds each of `slots` to `resolve_symbol(key)`. Erases the expired slots, and those for which the call throws.
template <class Slots, class Resolve>
void rebind_slots(Slots& slots, Resolve resolve_symbol) {
  std::erase_if(slots, [&](const auto& entry) {
    const auto slot = entry.second.lock();
    try {
      if (slot) slot->current = resolve_symbol(entry.first);
      return !slot;
    } catch (const Error&) {
      return true;
    }
  });
}

}  // namespace

std::shared_ptr<KernelSlot> PluginInstance::get_kernel_slot(const std::string& name,
                                                            std::optional<std::span<const ArgumentType>> signature) {
  KernelKey key{name, std::nullopt};
  if (signature) key.signature.emplace(signature->begin(), signature->end());
  SharedReloadLock reload_lock;
  reload_lock.lock();
  const std::scoped_lock lock(slot_mutex_);
  return get_or_create_slot(kernel_slots_[std::move(key)], [&] { return module_->find_kernel(name, signature); });
}

std::shared_ptr<ResourceSlot> PluginInstance::get_global_slot(const std::string& name, GlobalType type) {
  SharedReloadLock reload_lock;
  reload_lock.lock();
  const std::scoped_lock lock(slot_mutex_);
  return get_or_create_slot(global_slots_[{name, type}], [&] { return module_->find_global(name, type); });
}

void PluginInstance::preload() {
  if (is_preloaded) return;
  module_->preload();
  is_preloaded = true;
}

void PluginInstance::check_handles(const ModuleState& new_module) const {
  try {
    for (const auto& [key, cached_slot] : kernel_slots_) {
      const auto slot = cached_slot.lock();
      if (!slot) continue;
      const auto kernel = new_module.find_kernel(key.name, key.signature);
      if (const auto reason = find_launch_incompatibility(*slot->current, *kernel))
        throw_error(ErrorCode::invalid_argument, "{}: {}.", kernel->get_label().get_text(), *reason);
      kernel->get_high_water_marks().block_threads = slot->current->get_high_water_marks().block_threads.load();
      kernel->get_high_water_marks().shared_bytes = slot->current->get_high_water_marks().shared_bytes.load();
      if (slot->carve_out_percent != CU_SHAREDMEM_CARVEOUT_DEFAULT) kernel->set_carve_out(slot->carve_out_percent);
    }
    for (const auto& [key, cached_slot] : global_slots_) {
      const auto slot = cached_slot.lock();
      if (!slot) continue;
      // The layouts come first, because their difference tells more than a mismatch with the handle's type.
      const auto global = new_module.find_global(key.name, get_global_type<std::byte[]>());
      if (const auto reason = find_global_difference(key.name, slot->current->variable, global->variable))
        throw_error(ErrorCode::invalid_argument, "{}: {}.", global->describe(), *reason);
      new_module.find_global(key.name, key.type);
    }
  } catch (const Error& error) {
    if (error.driver_result()) throw;
    throw_error(ErrorCode::plugin_refused, "The new version is incompatible with a handle in use. {}", error.what());
  }
}

void PluginInstance::rebind_handles(std::shared_ptr<ModuleState> module) {
  module_ = std::move(module);
  rebind_slots(kernel_slots_, [&](const KernelKey& key) { return module_->find_kernel(key.name, key.signature); });
  rebind_slots(global_slots_, [&](const GlobalKey& key) { return module_->find_global(key.name, key.type); });
}

}  // namespace cumod::detail
