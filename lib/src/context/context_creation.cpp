#include "context/context_creation.hpp"

#include <map>

#include "support/error.hpp"
#include "support/locked_singleton.hpp"

namespace cumod::detail {
namespace {

/// Returns the largest `parts` equal shares of the SMs. The driver rounds a share up to its granularity, which may
/// leave too few of them.
std::vector<CUdevResource> split_multiprocessors(const Device& device, int parts) {
  CUdevResource all_sms{};
  cuda().cuDeviceGetDevResource(device.handle, &all_sms, CU_DEV_RESOURCE_TYPE_SM);
  const auto expected = static_cast<unsigned>(parts);
  unsigned max_part_count = 0;
  for (unsigned share = std::max(all_sms.sm.smCount / expected, 1U); share > 0; --share) {
    std::vector<CUdevResource> shares(std::min(expected, all_sms.sm.smCount));
    auto count = static_cast<unsigned>(shares.size());
    const CUresult result =
        cuda().cuDevSmResourceSplitByCount.call_unchecked(shares.data(), &count, &all_sms, nullptr, 0, share);
    if (result == CUDA_ERROR_INVALID_RESOURCE_CONFIGURATION) continue;
    cuda().cuDevSmResourceSplitByCount.check(result);
    if (count == expected) return shares;
    max_part_count = std::max(max_part_count, count);
  }
  throw_error(ErrorCode::does_not_fit, "{} cannot be split into {} partitions: its {} SMs allow at most {}.",
              device.description, parts, all_sms.sm.smCount, max_part_count);
}

std::shared_ptr<ContextState> create_green_context(const std::shared_ptr<ContextState>& primary, CUdevResource& share,
                                                   std::string name) {
  CUdevResourceDesc description = call_for_result(cuda().cuDevResourceGenerateDesc, &share, 1U);
  CUgreenCtx green = primary->call_with_memory_retry([&] {
    return call_for_result(cuda().cuGreenCtxCreate, description, primary->get_device().handle,
                           CU_GREEN_CTX_DEFAULT_STREAM);
  });
  ContextOwnership ownership(green, [primary](CUgreenCtx owned) {
    if (primary->is_alive()) cuda().cuGreenCtxDestroy.call_unchecked(owned);
  });
  return ContextState::create({primary->get_device(), call_for_result(cuda().cuCtxFromGreenCtx, green), std::move(name),
                               std::move(ownership), primary, static_cast<int>(share.sm.smCount)});
}

}  // namespace

std::shared_ptr<ContextState> get_primary_context(int device) {
  Device gpu(device);
  struct Primaries {
    std::map<int, std::weak_ptr<ContextState>> by_device;
  };
  const LockedSingleton<Primaries> primaries;
  std::shared_ptr<ContextState> previous = primaries->by_device[device].lock();
  if (previous && previous->is_alive()) return previous;
  const RelaxedCapture relaxed;
  CUcontext handle = call_for_result(cuda().cuDevicePrimaryCtxRetain, gpu.handle);
  ContextOwnership ownership(handle,
                             [owner = gpu.handle](void*) { cuda().cuDevicePrimaryCtxRelease.call_unchecked(owner); });
  auto state = ContextState::create(
      {std::move(gpu), handle, fmt::format("the primary context of GPU {}", device), std::move(ownership)});
  // A reset does not free the memory of a pool, and stale handles must not hold it.
  if (ContextPart* pools = previous ? previous->get_memory_pools_slot().find_base() : nullptr) pools->close();
  primaries->by_device[device] = state;
  return state;
}

std::shared_ptr<ContextState> create_context(int device) {
  Device gpu(device);
  static std::atomic<int> created_count = 0;
  const RelaxedCapture relaxed;
  CUcontext handle = call_for_result(cuda().cuCtxCreate, 0U, gpu.handle);
  ContextOwnership ownership(handle, [](CUcontext owned) { cuda().cuCtxDestroy.call_unchecked(owned); });
  call_for_result(cuda().cuCtxPopCurrent);
  std::string name = fmt::format("created context {} on GPU {}", ++created_count, device);
  return ContextState::create({std::move(gpu), handle, std::move(name), std::move(ownership)});
}

std::vector<std::shared_ptr<ContextState>> create_green_contexts(const std::shared_ptr<ContextState>& primary,
                                                                 int count) {
  const RelaxedCaptureContextScope scope(*primary);
  std::vector<std::shared_ptr<ContextState>> contexts;
  for (CUdevResource& share : split_multiprocessors(primary->get_device(), count)) {
    std::string name =
        fmt::format("partition {} of {} on GPU {}", contexts.size() + 1, count, primary->get_device().ordinal);
    contexts.push_back(create_green_context(primary, share, std::move(name)));
  }
  return contexts;
}

}  // namespace cumod::detail
