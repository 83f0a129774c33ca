#include "module/module_state.hpp"

#include "context/context_limits.hpp"
#include "image/lookup.hpp"
#include "image/triton_lookup.hpp"
#include "image/typed_lookup.hpp"
#include "kernel/triton_launcher.hpp"
#include "module/references.hpp"
#include "support/log.hpp"

namespace cumod::detail {
namespace {

/// A failure is only logged, because the kernel that needs the limit may never be launched.
void raise_limit(ContextState& context, Limit limit, std::size_t value, const std::string& module_name) {
  if (value <= get_limit(context, limit)) return;
  // cuCtxSetLimit synchronizes the context, which would invalidate a capture.
  if (context.get_work_tracker().has_known_capture()) return;
  try {
    set_limit(context, limit, value);
  } catch (const Error& error) {
    if (error.code() == ErrorCode::context_lost) throw;
    log(LogLevel::warn, "Cannot reserve memory for the kernels of {}. {}", module_name, error.what());
  }
}

/// Loads `unit`, or its next candidate while the driver rejects the code. Throws the first error if none loads.
std::shared_ptr<const LoadedModule> load_with_fallback(const std::shared_ptr<ContextState>& context, CompiledUnit unit,
                                                       const CompileOptions& options,
                                                       const std::optional<PooledMemfd>& staged_file) {
  std::vector<CodePointer> rejected_outputs;
  std::optional<Error> first_error;
  const std::optional<PooledMemfd> no_file;
  while (true) {
    try {
      auto module = LoadedModule::load(context, unit, options, first_error ? no_file : staged_file);
      if (first_error) log_fallback(*unit.output, *first_error);
      return module;
    } catch (const Error& error) {
      if (error.code() != ErrorCode::incompatible_image && error.code() != ErrorCode::compile_failed) throw;
      if (!first_error) first_error = error;
    }
    rejected_outputs.push_back(unit.output);
    const RelaxedCaptureContextScope scope(context->get_root());
    auto next = compile_next_candidate(unit.input.image, rejected_outputs, make_compile_request(*context, options));
    if (!next) throw Error(*first_error);
    unit = std::move(*next);
  }
}

}  // namespace

ModuleState::ModuleState(std::shared_ptr<ContextState> context, CompiledImage image,
                         const std::optional<PooledMemfd>& staged_file)
    : context_(std::move(context)),
      compiled_(std::move(image)),
      codes_(compiled_.list_codes()),
      loaded_(codes_.size()) {
  if (get_unit_count() != 1) return;
  loaded_.front().get(
      [&] { return load_with_fallback(context_, compiled_.units.front(), compiled_.options, staged_file); });
}

const std::shared_ptr<const LoadedModule>& ModuleState::get_unit(std::size_t index) const {
  return loaded_[index].get([&] {
    CompiledUnit unit = compiled_.units[index];
    if (!unit.output) {
      const RelaxedCaptureContextScope scope(context_->get_root());
      unit.output = compile_unit(unit.input, make_compile_request(*context_, compiled_.options));
    }
    return load_with_fallback(context_, std::move(unit), compiled_.options, std::nullopt);
  });
}

const LoadedModule& ModuleState::get_single_unit() const {
  check_single_unit(*compiled_.image, get_unit_count(), context_->get_device().description);
  return *get_unit(0);
}

void ModuleState::load_all_units() const {
  for (std::size_t index = 0; index < get_unit_count(); ++index) get_unit(index);
}

bool ModuleState::is_exposed() const {
  return std::ranges::any_of(loaded_, [](const auto& unit) {
    return unit.peek() != nullptr &&
           ((*unit.peek())->get_usage().is_exposed || (*unit.peek())->get_usage().is_captured);
  });
}

void ModuleState::wait_for_work() const {
  WorkTracker& work = context_->get_work_tracker();
  ResourceUsage usage{.begin = 0, .is_exposed = is_exposed()};
  for (const auto& unit : loaded_) {
    if (unit.peek() != nullptr && (*unit.peek())->get_usage().is_cross_context) usage.is_cross_context = true;
  }
  if (!work.wait_for_work(work.end_lifetime(usage)))
    throw_error(ErrorCode::capture, "Cannot wait for the kernels of {} while a stream is being captured.", get_name());
}

void ModuleState::preload() const {
  const RelaxedCaptureContextScope scope(*context_);
  int stack_bytes = 0;
  bool has_parent = false;
  for (std::size_t unit_index = 0; unit_index < get_unit_count(); ++unit_index) {
    const LoadedModule& unit = *get_unit(unit_index);
    const Description& description = unit.get_code()->get_description();
    for (std::size_t index = 0; index < description.globals.size(); ++index) unit.get_global(index);
    for (std::size_t index = 0; index < description.kernels.size(); ++index) {
      has_parent |= description.kernels[index].launches_children;
      CUfunction function = unit.get_kernel(index)->get_function();
      cuda().cuFuncLoad.check(
          context_->call_with_memory_retry([&] { return cuda().cuFuncLoad.call_unchecked(function); }));
      stack_bytes = std::max(stack_bytes,
                             call_for_result(cuda().cuFuncGetAttribute, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES, function));
    }
  }
  raise_limit(*context_, Limit::stack_bytes, static_cast<std::size_t>(stack_bytes), get_name());
  if (has_parent) raise_limit(*context_, Limit::pending_launches, get_max_automatic_slot_count(*context_), get_name());
}

std::shared_ptr<const LoadedKernel> ModuleState::find_kernel(
    std::string_view name, std::optional<std::span<const ArgumentType>> signature) const {
  if (is_triton_module(codes_))
    return get_triton_launcher(look_up_triton_variants(codes_, name, signature, get_name()));
  const std::size_t index = find_defining_unit(codes_, SymbolKind::kernel, name, get_name());
  const LoadedModule& unit = *get_unit(index);
  return unit.get_kernel(look_up_kernel(*unit.get_code(), name, signature, compiled_.units[index].input.image->codes));
}

std::shared_ptr<const LoadedKernel> ModuleState::get_triton_launcher(const std::vector<std::size_t>& indices) const {
  std::unique_lock lock(launcher_mutex_);
  const auto& launcher = triton_launchers_[indices];
  lock.unlock();
  return launcher.get([&]() -> std::shared_ptr<const LoadedKernel> {
    std::vector<std::shared_ptr<const LoadedKernel>> kernels;
    kernels.reserve(indices.size());
    for (const std::size_t index : indices) kernels.push_back(get_unit(index)->get_kernel(0));
    const RelaxedCaptureContextScope scope(*context_);
    return std::make_shared<TritonLauncher>(kernels);
  });
}

std::shared_ptr<const Resource> ModuleState::find_global(std::string_view name, GlobalType type) const {
  const std::size_t index = find_defining_unit(codes_, SymbolKind::global, name, get_name());
  const LoadedModule& unit = *get_unit(index);
  return unit.get_global(look_up_global(*unit.get_code(), name, type, compiled_.units[index].input.image->codes));
}

void ModuleState::bind_reference_by_name(std::string_view name, ResourcePointer resource) const {
  const LoadedModule& unit = *get_unit(find_defining_unit(codes_, SymbolKind::reference, name, get_name()));
  const CodeState& code = *unit.get_code();
  const auto kind = resource->kind == Resource::Kind::texture ? ReferenceKind::texture : ReferenceKind::surface;
  bind_reference(unit, code.get_description().references[look_up_reference(code, name, kind)], std::move(resource));
}

}  // namespace cumod::detail
