#include <cumod/kernel.hpp>

#include <alloca.h>

#include "api/handles.hpp"
#include "context/stream_scope.hpp"
#include "format/parser_limits.hpp"
#include "kernel/triton_launcher.hpp"

namespace cumod {

using detail::Access;
using detail::cuda;
using detail::LoadedKernel;
using detail::SharedReloadLock;
using detail::StreamScope;

namespace {

/// Calls `visitor` with the current version of `kernel`.
template <class Visitor>
auto visit_loaded(const Kernel& kernel, Visitor visitor) {
  SharedReloadLock reload_lock;
  return visitor(*Access::get_state(kernel).get(reload_lock));
}

/// Launches `loaded`. `bind_values(stream_scope)` checks the arguments, and returns the pointers to their values.
template <class BindValues>
[[gnu::always_inline]] inline void launch_with(const std::shared_ptr<const LoadedKernel>& loaded, const Launch& launch,
                                               BindValues bind_values) {
  const StreamScope stream_scope(loaded->get_context(), detail::to_stream_ref(launch.stream),
                                 StreamScope::Purpose::stream_only);
  void** const values = bind_values(stream_scope);
  detail::ValidatedLaunch validated;
  loaded->prepare_launch(launch, validated);
  stream_scope.retain_if_capturing(loaded);
  loaded->launch(validated, values, stream_scope);
}

}  // namespace

Arguments& Arguments::add_bytes(std::span<const std::byte> value) {
  if (value.size() > detail::limits::parameter_bytes) {
    detail::throw_error(ErrorCode::invalid_argument,
                        "An argument of {} bytes exceeds the limit of {} bytes for the parameters of a kernel.",
                        value.size(), detail::limits::parameter_bytes);
  }
  return append({value.data(), nullptr, {static_cast<std::uint32_t>(value.size()), detail::ScalarType::untyped}});
}

Arguments& Arguments::append(const detail::Argument& argument) {
  const auto* bytes = static_cast<const std::byte*>(argument.value);
  Item& item = items_.emplace_back(Item{{bytes, bytes + get_value_bytes(argument)}, std::nullopt, argument.type});
  if (argument.resource != nullptr) item.resource = *argument.resource;
  return *this;
}

void Arguments::visit_arguments(const std::function<void(std::span<const detail::Argument>)>& visitor) const {
  constexpr std::size_t max_stack_count = 64;
  std::array<detail::Argument, max_stack_count> on_stack;
  std::vector<detail::Argument> on_heap(size() > max_stack_count ? size() : 0);
  const std::span arguments(on_heap.empty() ? on_stack.data() : on_heap.data(), size());
  std::ranges::transform(items_, arguments.begin(), [](const Item& item) {
    return detail::Argument{item.value.empty() ? nullptr : item.value.data(), item.resource ? &*item.resource : nullptr,
                            item.type};
  });
  visitor(arguments);
}

void Kernel::launch_arguments(const Launch& launch, std::span<const detail::Argument> arguments) const {
  SharedReloadLock reload_lock;
  const auto& kernel = Access::get_state(*this).get(reload_lock);
  if (const detail::TritonLauncher* launcher = kernel->find_triton_launcher()) [[unlikely]] {
    return launcher->launch_variant(launch, detail::to_stream_ref(launch.stream), arguments, reload_lock);
  }
  // `bind_arguments` rejects a list that is longer than any kernel's before it writes a value.
  const std::size_t value_count = std::min<std::size_t>(arguments.size(), detail::limits::parameter_bytes) + 1;
  auto* const values = static_cast<void**>(alloca(value_count * sizeof(void*)));
  launch_with(kernel, launch, [&](const StreamScope& scope) {
    kernel->bind_arguments(arguments, reload_lock, [&](std::size_t index, const void* value, const auto resource) {
      values[index] = const_cast<void*>(value);
      if constexpr (!std::is_null_pointer_v<decltype(resource)>) scope.retain_if_capturing((*resource)->current);
    });
    return values;
  });
}

void Kernel::operator()(const Launch& launch, const Arguments& arguments) const {
  arguments.visit_arguments([&](std::span<const detail::Argument> list) { launch_arguments(launch, list); });
}

void Kernel::launch_raw(const Launch& launch, std::span<void* const> values) const {
  SharedReloadLock reload_lock;
  const auto& loaded = Access::get_state(*this).get(reload_lock);
  const LoadedKernel& kernel = *loaded;
  launch_with(loaded, launch, [&](const StreamScope&) {
    if (kernel.find_triton_launcher() != nullptr) {
      throw_kernel_error(
          kernel.get_limits(), ErrorCode::invalid_argument,
          "launch_raw has no types to check against Triton's metadata. Use Arguments, or load the cubin.");
    }
    if (values.size() != kernel.get_signature().size()) {
      throw_kernel_error(kernel.get_limits(), ErrorCode::invalid_argument, "{}",
                         kernel.get_signature().describe_count_mismatch(values.size()));
    }
    if (const auto null = std::ranges::find(values, nullptr); null != values.end()) {
      throw_kernel_error(kernel.get_limits(), ErrorCode::invalid_argument,
                         "the pointer to argument {} is null. Pass the address of each value.",
                         null - values.begin() + 1);
    }
    return const_cast<void**>(values.data());
  });
}

KernelInfo Kernel::info() const { return visit_loaded(*this, std::mem_fn(&LoadedKernel::get_info)); }
CUfunction Kernel::native() const {
  return visit_loaded(*this, [](const LoadedKernel& kernel) {
    if (const auto* launcher = kernel.find_triton_launcher();
        launcher != nullptr && launcher->get_variant_count() != 1) {
      throw_kernel_error(
          kernel.get_limits(), ErrorCode::ambiguous_name,
          "the handle selects among {} variants, and each has its own CUfunction. Use Module::load_kernels.",
          launcher->get_variant_count());
    }
    kernel.get_module().mark_exposed();  // `cuFuncGetModule` leads to the module.
    return kernel.get_function();
  });
}

int Kernel::max_block_threads() const { return visit_loaded(*this, std::mem_fn(&LoadedKernel::get_max_block_threads)); }
std::size_t Kernel::max_shared_bytes() const {
  return visit_loaded(*this, std::mem_fn(&LoadedKernel::get_max_shared_bytes));
}

Context Kernel::context() const {
  return visit_loaded(
      *this, [](const LoadedKernel& kernel) { return Access::wrap<Context>(kernel.get_context().shared_from_this()); });
}

int Kernel::blocks_per_multiprocessor(int block_threads, std::size_t shared_bytes) const {
  return visit_loaded(*this, [&](const LoadedKernel& kernel) {
    return kernel.get_blocks_per_multiprocessor(block_threads, shared_bytes);
  });
}

int Kernel::best_block_threads(std::size_t shared_bytes) const {
  return visit_loaded(*this, [&](const LoadedKernel& kernel) {
    kernel.enable_shared_bytes(shared_bytes);
    if (const Dim3& block = kernel.get_info().required_block; block.given())
      return static_cast<int>(block.x * block.y * block.z);
    const detail::ContextScope scope(kernel.get_context());
    int block_count = 0;
    int block_threads = 0;
    cuda().cuOccupancyMaxPotentialBlockSize(&block_count, &block_threads, kernel.get_function(), nullptr, shared_bytes,
                                            0);
    return block_threads;
  });
}

int Kernel::active_clusters(const Launch& launch) const {
  return visit_loaded(*this, [&](const LoadedKernel& kernel) {
    const detail::TritonLauncher* launcher = kernel.find_triton_launcher();
    if (launcher == nullptr && !launch.cluster.given() && !kernel.get_info().required_cluster.given()) {
      throw_kernel_error(kernel.get_limits(), ErrorCode::invalid_argument, "Launch::cluster is not set.");
    }
    const detail::ContextScope scope(kernel.get_context());
    detail::ValidatedLaunch validated;
    launcher != nullptr ? launcher->get_variant(0).prepare_launch(launch, validated)
                        : kernel.prepare_launch(launch, validated);
    const detail::LaunchConfig config(validated, launch.stream.native());
    return call_for_result(cuda().cuOccupancyMaxActiveClusters, kernel.get_function(), &config);
  });
}

void Kernel::set_carve_out_percent(int percent) const {
  visit_loaded(*this, [&](const LoadedKernel& kernel) {
    kernel.set_carve_out(percent);
    Access::get_state(*this).carve_out_percent = percent;
  });
}

}  // namespace cumod
