#include "module/loaded_module.hpp"

#include "image/typed_lookup.hpp"
#include "module/references.hpp"
#include "support/log.hpp"

namespace cumod::detail {

std::shared_ptr<const LoadedModule> LoadedModule::load(const std::shared_ptr<ContextState>& context,
                                                       const CompiledUnit& unit, const CompileOptions& options,
                                                       const std::optional<PooledMemfd>& staged_file) {
  check_child_references(*unit.output);
  context->release_dropped();
  const RelaxedCaptureContextScope scope(*context);
  load_transfer_kernels(*context);
  auto module = std::make_shared<LoadedModule>(context, unit.output);
  module->native_ = load_native(*context, unit, options, staged_file);
  if (module->code_->get_description().dynamic_parallelism) {
    module->dynamic_parallelism_ = std::make_shared<DynamicParallelismState>();
    // Any kernel may be a child, and a child that requests more shared memory than its opt-in silently never runs.
    for (std::size_t index = 0; index < module->kernels_.size(); ++index) {
      const auto child = module->get_kernel(index);
      child->enable_shared_bytes(child->get_max_shared_bytes());
    }
    module->dynamic_parallelism_->initialize(*module);
  }
  log(LogLevel::debug, "Loaded {} into {}.", module->get_name(), context->get_name());
  return module;
}

LoadedModule::LoadedModule(std::shared_ptr<ContextState> context, CodePointer code)
    : NativeModule(std::move(context), std::move(code)),
      kernels_(code_->get_description().kernels.size()),
      globals_(code_->get_description().globals.size()) {}

LoadedModule::~LoadedModule() {
  if (native_ == nullptr) return;
  for (const auto& [symbol, resource] : reference_bindings_.resources) propagate_exposure(*this, *resource);
  const CUdeviceptr* staging = constant_staging_.peek();
  // The driver's own tables for a module are of unknown size.
  constexpr std::size_t overhead_bytes = 512 << 10;
  std::size_t size_bytes = overhead_bytes + code_->get_bytes().size();
  for (const GlobalInfo& global : code_->get_description().globals) size_bytes += global.size_bytes;
  context_->defer_release(ContextState::MemoryKind::device, size_bytes, usage_,
                          [module = native_, memory = staging != nullptr ? *staging : 0, state = dynamic_parallelism_] {
                            cuda().cuModuleUnload.call_unchecked(module);
                            if (memory != 0) cuda().cuMemFree.call_unchecked(memory);
                            if (state) state->release();
                          });
}

std::shared_ptr<const LoadedKernel> LoadedModule::get_kernel(std::size_t index) const {
  const auto& loaded = kernels_[index].get([&] {
    const RelaxedCaptureContextScope scope(*context_);
    return context_->call_with_memory_retry([&] {  // The driver loads a kernel's code lazily.
      return std::make_unique<LoadedKernel>(*this, code_->get_description().kernels[index], dynamic_parallelism_.get());
    });
  });
  return {shared_from_this(), loaded.get()};
}

std::shared_ptr<const Resource> LoadedModule::get_global(std::size_t index) const {
  const Resource& resolved = globals_[index].get([&] {
    const RelaxedCaptureContextScope scope(*context_);
    Resource resource;
    resource.context = context_;
    resource.kind = Resource::Kind::global;
    resource.module = this;
    resource.usage = &usage_;
    resource.info = &code_->get_description().globals[index];
    resource.variable = find_global_type(*code_, *resource.info);
    resource.value = context_->call_with_memory_retry([&] {
      return call_for_result(cuda().cuModuleGetGlobal, &resource.size_bytes, native_, resource.info->symbol.c_str());
    });
    resource.variable_address = resource.value;
    return resource;
  });
  return {shared_from_this(), &resolved};
}

}  // namespace cumod::detail
