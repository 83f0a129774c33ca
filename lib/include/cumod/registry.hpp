#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include <cumod/changes.hpp>
#include <cumod/context.hpp>
#include <cumod/contract.hpp>
#include <cumod/export.hpp>

namespace cumod {

namespace detail {
struct RegistryState;
}

/// The settings of a `Registry`, which are fixed at its construction.
struct RegistryOptions {
  bool load_on_first_use = true;  ///< If false, a look-up of a plugin that was not preloaded throws `not_loaded`.
  bool watch = true;              ///< If false, there is no watcher thread, and only `scan` detects changed files.
  CompileOptions compile{};       ///< For compiling and linking every plugin that is loaded.
  SourceOptions source{};         ///< For `.cu` plugins.
};

/// Finds kernel plugins by name in directories, loads each on first use, and reloads it when its files change.
/// Thread-safe. It keeps alive every context that it has loaded a plugin into. Kernel and global handles may outlive
/// the registry, and then keep their last version.
///
/// Loads, reloads and hooks are serialized across all registries of the process by the transaction lock. Every member
/// function throws `invalid_argument` for a moved-from registry or an empty handle, and `context_lost` in a child
/// process that was forked after the watcher thread had started.
class CUMOD_EXPORT Registry {
 public:
  /// Creates a registry with `options` and no plugins. The watcher thread starts at the first load or refresh.
  explicit Registry(RegistryOptions options = {});
  /// Creates a registry with `options`, and calls `add_folder(directory)`. Throws `io`.
  explicit Registry(const std::filesystem::path& directory, RegistryOptions options = {});
  /// Takes over the plugins and the watcher thread of `other`. Does not block.
  Registry(Registry&& other) noexcept;
  /// Destroys this registry's state, which blocks like the destructor, and takes over the state of `other`.
  Registry& operator=(Registry&& other) noexcept;
  /// Joins the watcher thread, which blocks until a compilation in progress has finished.
  ~Registry();

  /// Adds the plugins in `directory`, excluding its subdirectories, with lower precedence than earlier directories.
  /// Reads no file. Throws `io` if `directory` cannot be listed.
  void add_folder(const std::filesystem::path& directory);
  /// Registers `image` under the name `plugin`, overriding any files of that name. If `plugin` is loaded, blocks while
  /// `image` is compiled, and the next refresh swaps it in or reports the refusal. Throws `invalid_argument` in a hook.
  void add(const std::string& plugin, const Image& image);

  /// Returns the sorted names of all plugins. Needs no GPU. Reads files without a known extension to identify them.
  [[nodiscard]] std::vector<std::string> names() const;
  /// Returns the kernels that `plugin` defines for `target`, by default the newest architecture that it was built for.
  /// Needs no GPU. Blocks while source or LTO-IR is compiled, and for up to a second while a file is open for writing.
  /// Throws `not_found`, `io`, `invalid_image`, `incompatible_image`, `compile_failed` or `link_failed`.
  [[nodiscard]] std::vector<KernelInfo> kernels(const std::string& plugin, std::optional<Target> target = {}) const;
  /// Returns the globals that `plugin` defines for `target`. Blocks and throws like `kernels`.
  [[nodiscard]] std::vector<GlobalInfo> globals(const std::string& plugin, std::optional<Target> target = {}) const;
  /// Throws `plugin_refused`, listing every violation, if the code of `plugin` for `target` does not satisfy
  /// `contract`. Otherwise blocks and throws like `kernels`.
  void check(const std::string& plugin, const Contract& contract, std::optional<Target> target = {}) const;
  /// Returns the sorted names of the plugins for which `check` with `contract` and `target` does not throw. Blocks like
  /// `kernels` for each plugin.
  [[nodiscard]] std::vector<std::string> fitting(const Contract& contract, std::optional<Target> target = {}) const;

  /// Makes later loads and reloads of every plugin refuse a version that violates `contract`. Blocks for the
  /// transaction lock. Throws `plugin_refused`, and has no effect, if a loaded version violates `contract`.
  void require(const Contract& contract);
  /// Like `require(contract)`, but applies `contract` to `plugin` only.
  void require(const std::string& plugin, const Contract& contract);

  /// Calls `hook` for each version of every plugin in each context, after the globals are migrated and before another
  /// thread can launch that version. If `hook` throws, the version is refused.
  ///
  /// Blocks for the transaction lock, and calls `hook` immediately for the loaded plugins. If one of those calls
  /// throws, `hook` is not registered, and `on_load` throws `plugin_refused`.
  ///
  /// `hook` may look up and launch through any registry. It must not call `refresh`, `try_refresh`, `scan`, `add`,
  /// `unload`, `on_load` or `preload(context)`. It runs under the transaction lock, so it must not wait for another
  /// thread that uses a registry.
  void on_load(std::function<void(const std::string& plugin, const Module& module)> hook);
  /// Like `on_load(hook)`, but calls `hook` for `plugin` only.
  void on_load(const std::string& plugin, std::function<void(const Module& module)> hook);

  /// Declares that `global` holds no function pointer, so that reloads migrate its value even if `plugin` has indirect
  /// calls. Overrides an earlier `reset_on_reload`. Does not block, and does not check that either name exists.
  void keep_on_reload(const std::string& plugin, const std::string& global);
  /// Makes `global` start with its initial value in each new version of `plugin`. Overrides an earlier
  /// `keep_on_reload`. Does not block, and does not check that either name exists.
  void reset_on_reload(const std::string& plugin, const std::string& global);

  /// Returns a handle to the kernel `name` of `plugin` in `context`. Reloads rebind the handle to the new version.
  /// Blocks during a swap, and throws like `Module::kernel`. If `plugin` is not loaded in `context`, loads it, which
  /// blocks and throws like `preload`, or throws `not_loaded` if `RegistryOptions::load_on_first_use` is false.
  Kernel kernel(const Context& context, const std::string& plugin, const std::string& name) {
    return find_kernel(context, plugin, name, std::nullopt);
  }
  /// Like `kernel(context, plugin, name)`, and checks the kernel's parameters against `Signature`.
  template <class Signature>
  TypedKernel<Signature> kernel(const Context& context, const std::string& plugin, const std::string& name) {
    return TypedKernel<Signature>(find_kernel(context, plugin, name, detail::SignatureTypes<Signature>::value));
  }
  /// Returns a handle to the global `name` of `plugin` in `context`, checked against `T` as by `Module::global`.
  /// Reloads rebind the handle to the new version. Loads, blocks and throws like `kernel`.
  template <class T = std::byte[]>
  Global<T> global(const Context& context, const std::string& plugin, const std::string& name) {
    return Global<T>(find_global(context, plugin, name, detail::get_global_type<T>()));
  }

  /// Loads `plugin` into `context` with all its kernels and globals, and raises the context's limits to what the
  /// kernels need, so that no look-up or first launch waits for running kernels. Reloads preload each later version.
  /// Blocks for the transaction lock and for the running kernels of `context`. Throws like `Context::load`, `not_found`
  /// if `plugin` does not exist, and `plugin_refused` if a contract or a hook refuses it.
  void preload(const Context& context, const std::string& plugin);
  /// Preloads every plugin into `context`, compiling in parallel, and blocks like `preload(context, plugin)`. Returns
  /// the plugins that failed with their errors, sorted by name. Throws `invalid_argument` in a hook.
  std::vector<Refusal> preload(const Context& context);
  /// Releases the registry's references to all plugins in `context`. Existing handles keep their version, and are not
  /// rebound by later reloads. Blocks for the transaction lock. Throws `invalid_argument` in a hook.
  void unload(const Context& context);
  /// Like `unload(context)`, but for `plugin` only. Does nothing if `plugin` is not loaded in `context`.
  void unload(const Context& context, const std::string& plugin);

  /// Swaps in the staged versions, each in all of its plugin's contexts or in none, and returns the changes since the
  /// last refresh. With no pending change it takes no lock and makes no system call.
  ///
  /// A swap blocks for the transaction lock and for the running work of those contexts, and blocks other threads' calls
  /// through any registry's handles. It is postponed during a stream capture, and when memory runs out. A version's
  /// error is returned in `Changes::refused`. Throws `capture` if a swap meets a stream capture that cumod did not
  /// detect beforehand, and no other swap of this call has taken effect.
  Changes refresh();
  /// Like `refresh`, but postpones a swap instead of blocking while work that was queued through cumod is running, or
  /// while another thread holds the transaction lock or is blocked in a call through a registry's handle.
  Changes try_refresh();
  /// Lists the directories, and reads, compiles and stages the changed files of loaded plugins for the next refresh.
  /// Blocks until that is done, but not for the GPU. Throws `invalid_argument` in a hook.
  void scan();
  /// Returns the replaced versions that a captured graph or a non-reloadable handle keeps loaded. Does not wait for the
  /// GPU.
  [[nodiscard]] std::vector<HeldVersion> held_versions() const;

 private:
  detail::RegistryState& get_state() const;
  Kernel find_kernel(const Context& context, const std::string& plugin, const std::string& name,
                     std::optional<std::span<const detail::ArgumentType>> signature);
  Memory find_global(const Context& context, const std::string& plugin, const std::string& name,
                     detail::GlobalType type);

  std::unique_ptr<detail::RegistryState, void (*)(detail::RegistryState*)> state_;
};

}  // namespace cumod
