#pragma once

#include <memory>
#include <vector>

#include "kernel/dynamic_parallelism.hpp"
#include "kernel/loaded_kernel.hpp"
#include "module/module_loader.hpp"
#include "module/transfer_kernels.hpp"

namespace cumod::detail {

/// One `CUmodule`. Its kernels and globals are resolved on first use, and share its ownership.
class LoadedModule : public NativeModule {
 public:
  /// Drains the deferred releases of `context` and calls `load_native`. Both block until running kernels have
  /// completed.
  static std::shared_ptr<const LoadedModule> load(const std::shared_ptr<ContextState>& context,
                                                  const CompiledUnit& unit, const CompileOptions& options,
                                                  const std::optional<PooledMemfd>& staged_file);

  LoadedModule(std::shared_ptr<ContextState> context, CodePointer code);
  LoadedModule(const LoadedModule&) = delete;
  LoadedModule& operator=(const LoadedModule&) = delete;
  ~LoadedModule();

  /// `index` refers to the description of the code. The first call for an index may wait for running kernels.
  std::shared_ptr<const LoadedKernel> get_kernel(std::size_t index) const;
  std::shared_ptr<const Resource> get_global(std::size_t index) const;

 private:
  std::vector<Lazy<std::unique_ptr<LoadedKernel>>> kernels_;
  std::vector<Lazy<Resource>> globals_;
  std::shared_ptr<DynamicParallelismState> dynamic_parallelism_;
};

}  // namespace cumod::detail
