#pragma once

#include <map>
#include <mutex>

#include <cumod/global.hpp>

#include "module/loaded_module.hpp"

namespace cumod::detail {

/// An image in one context. Each unit of a library is loaded at the first look-up of one of its symbols. Thread-safe.
class ModuleState {
 public:
  /// Loads the unit of a single-unit `image`, which blocks until the running kernels of `context` have completed.
  /// `staged_file` is the result of `stage_image_file`, if any.
  ModuleState(std::shared_ptr<ContextState> context, CompiledImage image,
              const std::optional<PooledMemfd>& staged_file = std::nullopt);

  const std::string& get_name() const { return compiled_.image->name; }
  const std::shared_ptr<ContextState>& get_context() const { return context_; }
  /// Returns for each unit the code object that describes its kernels and globals.
  const std::vector<CodePointer>& get_codes() const { return codes_; }
  std::size_t get_unit_count() const { return codes_.size(); }
  /// Compiles and loads the unit `index` on the first call.
  const std::shared_ptr<const LoadedModule>& get_unit(std::size_t index) const;
  /// Throws `ambiguous_name` if there are several units.
  const LoadedModule& get_single_unit() const;

  /// Loads every unit.
  void load_all_units() const;
  /// Loads every kernel and global, and raises the context's stack size to the maximum that a kernel needs. The driver
  /// would otherwise do so at a look-up or a first launch, and wait for running kernels there.
  void preload() const;

  /// Returns whether the application can queue work that uses this module without cumod: through an address, a native
  /// handle or a graph.
  bool is_exposed() const;
  /// Blocks until no queued work can access this module. Throws `capture`.
  void wait_for_work() const;

  std::shared_ptr<const LoadedKernel> find_kernel(std::string_view name,
                                                  std::optional<std::span<const ArgumentType>> signature) const;
  /// Returns the kernel that selects among the Triton variants in the units `indices`, which it loads.
  std::shared_ptr<const LoadedKernel> get_triton_launcher(const std::vector<std::size_t>& indices) const;
  std::shared_ptr<const Resource> find_global(std::string_view name, GlobalType type) const;
  /// Looks up the reference `name`, and binds it to `resource`, a texture or a surface.
  void bind_reference_by_name(std::string_view name, ResourcePointer resource) const;

 private:
  std::shared_ptr<ContextState> context_;
  CompiledImage compiled_;
  std::vector<CodePointer> codes_;
  std::vector<Lazy<std::shared_ptr<const LoadedModule>>> loaded_;
  mutable std::mutex launcher_mutex_;  ///< Guards `triton_launchers_`, but not the creation of an entry's value.
  mutable std::map<std::vector<std::size_t>, Lazy<std::shared_ptr<const LoadedKernel>>> triton_launchers_;
};

}  // namespace cumod::detail
