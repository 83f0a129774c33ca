#include <algorithm>
#include <iterator>

#include "api/access.hpp"
#include "registry/registry_state.hpp"

namespace cumod {

namespace {

/// Concatenates one list of the descriptions of `units`.
template <class Info>
std::vector<Info> collect_plugin_symbols(const std::vector<detail::CodePointer>& units,
                                         std::vector<Info> detail::Description::*list) {
  std::vector<Info> symbols;
  for (const auto& unit : units) std::ranges::copy(unit->get_description().*list, std::back_inserter(symbols));
  return symbols;
}

/// A forked child leaks `state`, because it cannot join the parent's watcher thread.
void destroy_registry_state(detail::RegistryState* state) {
  if (!state->scanner.is_forked_child()) delete state;
}

}  // namespace

using detail::Access;

Registry::Registry(RegistryOptions options)
    : state_(new detail::RegistryState(std::move(options)), destroy_registry_state) {}
Registry::Registry(const std::filesystem::path& directory, RegistryOptions options) : Registry(std::move(options)) {
  add_folder(directory);
}
Registry::Registry(Registry&& other) noexcept = default;
Registry& Registry::operator=(Registry&& other) noexcept = default;
Registry::~Registry() = default;

detail::RegistryState& Registry::get_state() const {
  if (!state_) detail::throw_error(ErrorCode::invalid_argument, "The registry was moved from.");
  if (state_->scanner.is_forked_child()) {
    detail::throw_error(ErrorCode::context_lost,
                        "This process was forked after its parent had used this registry, and the watcher thread does "
                        "not exist in a child process. Create a new Registry.");
  }
  return *state_;
}

void Registry::add_folder(const std::filesystem::path& directory) { get_state().scanner.add_directory(directory); }

void Registry::add(const std::string& plugin, const Image& image) {
  detail::RegistryState& state = get_state();
  const detail::ImageState& image_state = Access::get_state(image);
  state.hooks.check_not_in_hook("add");
  state.scanner.add_image(plugin, image_state);
}

std::vector<std::string> Registry::names() const { return get_state().scanner.list_plugins(); }

std::vector<KernelInfo> Registry::kernels(const std::string& plugin, std::optional<Target> target) const {
  return collect_plugin_symbols(get_state().scanner.get_snapshot(plugin)->describe_units(target),
                                &detail::Description::kernels);
}

std::vector<GlobalInfo> Registry::globals(const std::string& plugin, std::optional<Target> target) const {
  return collect_plugin_symbols(get_state().scanner.get_snapshot(plugin)->describe_units(target),
                                &detail::Description::globals);
}

Contract Contract::from_image(const Image& reference, std::optional<Target> target) {
  Contract contract;
  contract.requirements_.reference_units = detail::PluginSnapshot(Access::get_state(reference)).describe_units(target);
  return contract;
}

void Registry::check(const std::string& plugin, const Contract& contract, std::optional<Target> target) const {
  detail::check_contract(plugin, get_state().scanner.get_snapshot(plugin)->describe_units(target),
                         contract.requirements_);
}

std::vector<std::string> Registry::fitting(const Contract& contract, std::optional<Target> target) const {
  std::vector<std::string> plugins = names();
  std::erase_if(plugins, [&](const std::string& plugin) {
    try {
      check(plugin, contract, target);
      return false;
    } catch (const Error&) {
      return true;
    }
  });
  return plugins;
}

void Registry::require(const Contract& contract) { get_state().contracts.add_contract({}, contract.requirements_); }

void Registry::require(const std::string& plugin, const Contract& contract) {
  get_state().contracts.add_contract({plugin}, contract.requirements_);
}

void Registry::on_load(std::function<void(const std::string& plugin, const Module& module)> hook) {
  detail::HookList& hooks = get_state().hooks;
  hooks.check_not_in_hook("on_load");
  hooks.add_hook({}, [hook = std::move(hook)](const std::string& plugin, const auto& module) {
    hook(plugin, Access::wrap<Module>(module));
  });
}

void Registry::on_load(const std::string& plugin, std::function<void(const Module& module)> hook) {
  detail::HookList& hooks = get_state().hooks;
  hooks.check_not_in_hook("on_load");
  hooks.add_hook({plugin}, [hook = std::move(hook)](const std::string&, const auto& module) {
    hook(Access::wrap<Module>(module));
  });
}

void Registry::keep_on_reload(const std::string& plugin, const std::string& global) {
  get_state().table.set_migration_rule(plugin, global, detail::MigrationRule::keep);
}

void Registry::reset_on_reload(const std::string& plugin, const std::string& global) {
  get_state().table.set_migration_rule(plugin, global, detail::MigrationRule::reset);
}

Kernel Registry::find_kernel(const Context& context, const std::string& plugin, const std::string& name,
                             std::optional<std::span<const detail::ArgumentType>> signature) {
  return Access::wrap<Kernel>(
      get_state().loader.get_instance(Access::get_state(context), plugin)->get_kernel_slot(name, signature));
}

Memory Registry::find_global(const Context& context, const std::string& plugin, const std::string& name,
                             detail::GlobalType type) {
  return Access::wrap<Memory>(
      get_state().loader.get_instance(Access::get_state(context), plugin)->get_global_slot(name, type));
}

void Registry::preload(const Context& context, const std::string& plugin) {
  get_state().loader.preload(Access::get_state(context), plugin);
}

std::vector<Refusal> Registry::preload(const Context& context) {
  detail::RegistryState& state = get_state();
  state.hooks.check_not_in_hook("preload for all plugins");
  return state.loader.preload_all(Access::get_state(context));
}

void Registry::unload(const Context& context) {
  detail::RegistryState& state = get_state();
  state.hooks.check_not_in_hook("unload");
  state.loader.unload(Access::get_state(context), {});
}

void Registry::unload(const Context& context, const std::string& plugin) {
  detail::RegistryState& state = get_state();
  state.hooks.check_not_in_hook("unload");
  state.loader.unload(Access::get_state(context), {plugin});
}

Changes Registry::refresh() {
  detail::RegistryState& state = get_state();
  return state.table.has_pending_changes() ? state.reloader.refresh(detail::RefreshMode::blocking) : Changes();
}

Changes Registry::try_refresh() {
  detail::RegistryState& state = get_state();
  return state.table.has_pending_changes() ? state.reloader.refresh(detail::RefreshMode::non_blocking) : Changes();
}

void Registry::scan() {
  detail::RegistryState& state = get_state();
  state.hooks.check_not_in_hook("scan");
  state.scanner.scan();
}

std::vector<HeldVersion> Registry::held_versions() const { return get_state().reloader.list_held_versions(); }

}  // namespace cumod
