#include "kernel/dynamic_parallelism.hpp"

#include <bit>

#include "compile/launch_wrappers.hpp"
#include "context/context_limits.hpp"

namespace cumod::detail {
namespace {

constexpr std::size_t preferred_staging_bytes = 16 << 20;
constexpr std::size_t min_staging_slot_count = 64;

/// Returns 0 if the module has no such variable.
CUdeviceptr find_variable(const NativeModule& module, const char* symbol) {
  CUdeviceptr address = 0;
  const CUresult result = cuda().cuModuleGetGlobal.call_unchecked(&address, nullptr, module.get_native(), symbol);
  if (result != CUDA_ERROR_NOT_FOUND) cuda().cuModuleGetGlobal.check(result);
  return address;
}

void upload(ContextState& context, CUdeviceptr destination, const void* source, std::size_t size_bytes) {
  cuda().cuMemcpyHtoDAsync(destination, source, size_bytes, context.get_service_stream());
  cuda().cuStreamSynchronize(context.get_service_stream());
}

/// Maps the device address of each child kernel to its properties. At least half of the buckets stay empty.
std::vector<ChildKernelBucket> make_child_buckets(const NativeModule& module, std::span<const std::size_t> children) {
  std::vector<std::uint64_t> addresses(children.size());
  if (const CUdeviceptr table = find_variable(module, child_table_symbol); table != 0 && !children.empty()) {
    CUstream stream = module.get_context()->get_service_stream();
    cuda().cuMemcpyDtoHAsync(addresses.data(), table, std::span(addresses).size_bytes(), stream);
    cuda().cuStreamSynchronize(stream);
  }
  std::vector<ChildKernelBucket> buckets(std::bit_ceil(2 * children.size()));
  for (std::size_t child = 0; child < children.size(); ++child) {
    const KernelInfo& kernel = module.get_code()->get_description().kernels[children[child]];
    std::size_t index = hash_kernel_address(addresses[child]);
    while (buckets[index % buckets.size()].address != 0) ++index;
    const ParameterInfo last = kernel.parameters.empty() ? ParameterInfo() : kernel.parameters.back();
    buckets[index % buckets.size()] = {addresses[child], last.offset + last.size, kernel.launches_children};
  }
  return buckets;
}

std::uint8_t get_exponent(std::size_t power_of_two) {
  return static_cast<std::uint8_t>(std::countr_zero(power_of_two));
}

}  // namespace

void DynamicParallelismState::initialize(const NativeModule& module) {
  context_ = module.get_context().get();
  const CodeState& code = *module.get_code();
  if (code.get_kind() != CodeKind::cubin) return;
  try {
    launch_graph_ = read_launch_graph(Elf(code.get_bytes().get_view()), code.get_description());
  } catch (const Error& error) {
    rethrow_with_prefix(code.get_name() + " ", error);
  }
  has_retries_ = code.get_description().has_launch_wrappers;
  connect_error_counters(module);
  configure_wrappers(module);
}

void DynamicParallelismState::connect_error_counters(const NativeModule& module) {
  const CUdeviceptr pointer = find_variable(module, device_launch_errors_symbol);
  if (pointer == 0) return;
  errors_ =
      new (call_for_result(cuda().cuMemHostAlloc, sizeof(DeviceLaunchErrors), unsigned{CU_MEMHOSTALLOC_DEVICEMAP}))
          DeviceLaunchErrors{};
  SlotReservations& reservations = get_slot_reservations(*context_);
  reservations.set_last_limit(get_limit(*context_, Limit::pending_launches));
  record_ = &context_->get_launch_error_monitor().add_record(module.get_name(), errors_, reservations.get_last_limit());
  upload(*context_, pointer, &errors_, sizeof(void*));
}

void DynamicParallelismState::configure_wrappers(const NativeModule& module) {
  const CUdeviceptr config_address = find_variable(module, launch_wrapper_config_symbol);
  if (config_address == 0) return;
  const std::vector<ChildKernelBucket> buckets = make_child_buckets(module, launch_graph_.child_indices);
  // The caller of cudaGetParameterBuffer chooses the size.
  const std::size_t buffer_bytes =
      module.get_code()->get_name_index(SymbolKind::function).has_symbol("__cudaCDP2GetParameterBuffer")
          ? max_child_parameter_bytes
          : std::ranges::max(buckets, {}, &ChildKernelBucket::parameter_bytes).parameter_bytes;
  const auto entry_bytes = round_up<std::size_t>(staging_header_bytes + buffer_bytes, staging_header_bytes);
  const std::size_t slot_bytes = staging_lane_count * entry_bytes;
  const std::size_t slot_count = std::clamp<std::size_t>(std::bit_floor(preferred_staging_bytes / slot_bytes),
                                                         min_staging_slot_count, max_staging_slot_count);
  const std::size_t staging_bytes = slot_count * slot_bytes;
  const std::size_t bucket_bytes = std::span(buckets).size_bytes();
  staging_ = context_->call_with_memory_retry(
      [&] { return call_for_result(cuda().cuMemAlloc, staging_bytes + bucket_bytes); });
  upload(*context_, staging_ + staging_bytes, buckets.data(), bucket_bytes);
  const LaunchWrapperConfig config{staging_, static_cast<unsigned>(staging_bytes),
                                   static_cast<std::uint16_t>(entry_bytes), get_exponent(slot_count),
                                   get_exponent(buckets.size())};
  upload(*context_, config_address, &config, sizeof config);
}

void DynamicParallelismState::release() noexcept {
  if (context_ == nullptr) return;
  if (SlotReservations* reservations = context_->get_reservations_slot().find()) reservations->release(this);
  if (record_ != nullptr) context_->get_launch_error_monitor().retire_record(*record_);
  if (errors_ != nullptr) cuda().cuMemFreeHost.call_unchecked(errors_);
  if (staging_ != 0) cuda().cuMemFree.call_unchecked(staging_);
}

SlotRequest DynamicParallelismState::make_slot_request(const KernelInfo& parent, double thread_count,
                                                       std::optional<std::size_t> child_count) const {
  if (child_count) return {*child_count * slots_per_launch, true, has_retries_};
  const std::size_t max_slot_count = get_max_automatic_slot_count(*context_);
  // A launch holds its slot until its descendants complete, so nested launches cannot rely on retries.
  if (!has_retries_ || launch_graph_.nested_parents.contains(parent.symbol))
    return {max_slot_count, false, has_retries_};
  // Waiting threads occupy SMs that their children need, so each thread should find a slot for its first launch.
  const double slot_count = std::min(thread_count * slots_per_launch, static_cast<double>(max_slot_count));
  return {std::bit_ceil(static_cast<std::size_t>(slot_count)), false, true};
}

}  // namespace cumod::detail
