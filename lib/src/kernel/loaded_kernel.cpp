#include "kernel/loaded_kernel.hpp"

#include <spdlog/fmt/ranges.h>

#include "image/lookup.hpp"
#include "image/typed_lookup.hpp"
#include "kernel/triton_launcher.hpp"
#include "support/log.hpp"
#include "support/text.hpp"

namespace cumod::detail {
namespace {

std::size_t get_attribute(CUfunction function, CUfunction_attribute attribute) {
  return static_cast<std::size_t>(call_for_result(cuda().cuFuncGetAttribute, attribute, function));
}

/// Replaces the estimates of a PTX kernel's `info` with the values of the code that the driver compiled.
KernelInfo query_compiled_info(KernelInfo info, CUfunction function) {
  info.registers = static_cast<int>(get_attribute(function, CU_FUNC_ATTRIBUTE_NUM_REGS));
  info.static_shared_bytes = get_attribute(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  info.local_bytes = get_attribute(function, CU_FUNC_ATTRIBUTE_LOCAL_SIZE_BYTES);
  for (std::size_t index = 0; index < info.parameters.size(); ++index) {
    std::size_t offset = 0;
    std::size_t size = 0;
    cuda().cuFuncGetParamInfo(function, index, &offset, &size);
    info.parameters[index] = {static_cast<std::uint32_t>(offset), static_cast<std::uint32_t>(size)};
  }
  return info;
}

}  // namespace

LoadedKernel::LoadedKernel(const NativeModule& module, KernelInfo info,
                           const DynamicParallelismState* dynamic_parallelism)
    : module_(module),
      context_(*module.get_context()),
      dynamic_parallelism_(dynamic_parallelism),
      function_(call_for_result(cuda().cuModuleGetFunction, module.get_native(), info.symbol.c_str())),
      unique_id_(generate_unique_id()),
      enabled_shared_bytes_(get_attribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES)),
      info_(module.get_code()->get_kind() == CodeKind::ptx ? query_compiled_info(std::move(info), function_)
                                                           : std::move(info)),
      signature_(make_signature(*module.get_code(), info_)),
      label_(fmt::format("{} in {}", escape_string(signature_.get_text()), module.get_name())),
      limits_{label_.get_text(),
              info_,
              context_.get_device(),
              context_.get_multiprocessor_count(),
              static_cast<int>(get_attribute(function_, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)),
              context_.get_device().max_shared_bytes - get_attribute(function_, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)} {}

void LoadedKernel::prepare_special_launch(const ValidatedLaunch& validated) const {
  if (has_non_portable_cluster(limits_, validated) && !allows_non_portable_clusters_.load(std::memory_order_acquire)) {
    const ContextScope scope(context_);
    cuda().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED, 1);
    allows_non_portable_clusters_ = true;
  }
  if (validated.attributes.is_cooperative != 0)
    check_cooperative_grid(limits_, validated, get_cached_occupancy(validated));
  if (info_.launches_children) check_prelinked_parent(validated);
  if (!info_.references.empty()) check_references_bound();
}

void LoadedKernel::check_references_bound() const {
  ReferenceBindings& bindings = module_.get_reference_bindings();
  const std::scoped_lock lock(bindings.mutex);
  std::vector<std::string> unbound_symbols;
  std::ranges::copy_if(info_.references, std::back_inserter(unbound_symbols),
                       [&](const std::string& symbol) { return !bindings.resources.contains(symbol); });
  if (unbound_symbols.empty()) return;
  throw_kernel_error(limits_, ErrorCode::invalid_argument,
                     "nothing is bound to {}. Call Module::bind_texture or Module::bind_surface before the launch.",
                     describe_references(unbound_symbols));
}

void LoadedKernel::check_capturable() const {
  if (info_.references.empty()) return;
  throw_kernel_error(limits_, ErrorCode::capture,
                     "the kernel uses {}, which CUDA graphs do not support. Launch it outside stream capture, or pass "
                     "a Texture or Surface as an argument.",
                     describe_references(info_.references));
}

void LoadedKernel::launch_special(const ValidatedLaunch& validated, void** arguments, const StreamScope& stream) const {
  if (info_.references.empty()) return launch_parent(validated, arguments, stream);
  if (stream.is_capturing()) check_capturable();
  const std::scoped_lock lock(module_.get_reference_bindings().mutex);
  if (info_.launches_children) {
    launch_parent(validated, arguments, stream);
  } else {
    launch_function(validated, arguments, stream.get_native());
  }
  stream.record_use();  // Before another thread can replace a binding and drop its array.
}

int LoadedKernel::get_cached_occupancy(const ValidatedLaunch& validated) const {
  constexpr unsigned field_bits = 16;
  const std::uint64_t block_threads = compute_volume(validated.block);
  const std::uint64_t key = std::uint64_t{validated.shared_bytes} << field_bits | block_threads;
  if (const std::uint64_t cached = cached_occupancy_.load(std::memory_order_relaxed); cached >> field_bits == key)
    return static_cast<int>(cached ^ key << field_bits);
  const int block_count = get_blocks_per_multiprocessor(static_cast<int>(block_threads), validated.shared_bytes);
  cached_occupancy_.store(key << field_bits | static_cast<std::uint64_t>(block_count), std::memory_order_relaxed);
  return block_count;
}

void LoadedKernel::opt_in_to_shared_memory(std::size_t shared_bytes) const {
  check_shared_bytes(limits_, shared_bytes);
  const ContextScope scope(context_);
  const std::scoped_lock lock(attribute_mutex_);
  if (shared_bytes <= enabled_shared_bytes_) return;
  // The maximum does not reduce the occupancy of smaller launches, and no later launch needs another opt-in.
  const std::size_t max_bytes = limits_.max_dynamic_shared_bytes;
  cuda().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, static_cast<int>(max_bytes));
  enabled_shared_bytes_ = max_bytes;
  log(LogLevel::debug, "{} may use {} bytes of dynamic shared memory.", label_.get_text(), max_bytes);
}

int LoadedKernel::get_blocks_per_multiprocessor(int block_threads, std::size_t shared_bytes) const {
  if (block_threads < 1)
    throw_kernel_error(limits_, ErrorCode::invalid_argument, "block_threads is {}, but must be positive.",
                       block_threads);
  if (block_threads > limits_.max_block_threads || shared_bytes > limits_.max_dynamic_shared_bytes) return 0;
  enable_shared_bytes(shared_bytes);
  const ContextScope scope(context_);
  return call_for_result(cuda().cuOccupancyMaxActiveBlocksPerMultiprocessor, function_, block_threads, shared_bytes);
}

void LoadedKernel::set_carve_out(int percent) const {
  if (percent < CU_SHAREDMEM_CARVEOUT_DEFAULT || percent > CU_SHAREDMEM_CARVEOUT_MAX_SHARED) {
    throw_kernel_error(limits_, ErrorCode::invalid_argument,
                       "the carve-out is {}, but must be a percentage from 0 to 100, or -1 for the default.", percent);
  }
  const ContextScope scope(context_);
  cuda().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, percent);
  cached_occupancy_ = 0;
  unique_id_ = generate_unique_id();
  for (std::size_t index = 0; triton_launcher_ != nullptr && index < triton_launcher_->get_variant_count(); ++index)
    triton_launcher_->get_variant(index).get_kernel()->set_carve_out(percent);
}

void LoadedKernel::launch_serialized(ValidatedLaunch validated, void** arguments, const StreamScope& stream) const {
  validated.attributes.is_dependent = 0;
  launch(validated, arguments, stream);
}

void LoadedKernel::launch_function(const ValidatedLaunch& validated, void** arguments, CUstream stream) const {
  const Driver& driver = context_.get_driver();
  const auto call_driver = [&] {
    if (validated.attributes.is_default()) [[likely]] {
      const Dimensions& grid = validated.grid;
      const Dimensions& block = validated.block;
      return driver.cuLaunchKernel.call_unchecked(function_, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                  validated.shared_bytes, stream, arguments, nullptr);
    }
    const LaunchConfig config(validated, stream);
    return driver.cuLaunchKernelEx.call_unchecked(&config, function_, arguments, nullptr);
  };
  if (const CUresult result = context_.call_with_memory_retry(call_driver); result != CUDA_SUCCESS)
    throw_launch_failure(validated, stream, result);
  label_.mark_launched();
  record_high_water_marks(validated);
}

void LoadedKernel::throw_argument_mismatch(std::span<const Argument> arguments) const {
  std::vector<ArgumentType> types(arguments.size());
  std::ranges::transform(arguments, types.begin(), &Argument::type);
  throw_kernel_error(limits_, ErrorCode::invalid_argument, "{}", signature_.describe_mismatch(types));
}

void LoadedKernel::throw_inaccessible_resource(std::size_t index, const ResourceSlot* slot) const {
  if (slot == nullptr)
    throw_kernel_error(limits_, ErrorCode::invalid_argument, "{} is an empty handle.",
                       signature_.describe_argument(index));
  const Resource& resource = *slot->current;
  resource.context->check_alive();
  const bool may_be_peer =
      resource.size_bytes != 0 && resource.context->get_device().ordinal != context_.get_device().ordinal;
  throw_kernel_error(limits_, ErrorCode::wrong_context,
                     "{} is {} of {}, which a kernel of {} cannot access. Copy it to the kernel's context{}.",
                     signature_.describe_argument(index), resource.describe(), resource.context->get_name(),
                     context_.get_name(), may_be_peer ? ", or call enable_peer_access" : "");
}

void LoadedKernel::throw_launch_failure(const ValidatedLaunch& validated, CUstream stream, CUresult result) const {
  if (classify_result(result) == ErrorCode::context_lost) throw_driver_error("cuLaunchKernel", result);
  if (CUcontext owner = nullptr; result == CUDA_ERROR_INVALID_HANDLE &&
                                 cuda().cuStreamGetCtx.call_unchecked(stream, &owner) == CUDA_SUCCESS &&
                                 owner != context_.get_handle()) {
    throw_kernel_error(limits_, ErrorCode::wrong_context, "the stream belongs to another context than {}.",
                       context_.get_name());
  }
  const char* advice = result == CUDA_ERROR_INVALID_CLUSTER_SIZE
                           ? " A cluster must fit one GPU processing cluster (GPC); 8 blocks is the portable maximum."
                           : "";
  throw Error(classify_result(result),
              fmt::format("{}: the driver rejected grid {}, block {} and shared_bytes {}: {}.{}", label_.get_text(),
                          fmt::join(validated.grid, " x "), fmt::join(validated.block, " x "), validated.shared_bytes,
                          describe_result(result), advice),
              result);
}

}  // namespace cumod::detail
