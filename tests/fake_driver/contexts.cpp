// Devices and contexts.
#include <cstdio>

#include "fake_driver/state.hpp"
#include "support/text.hpp"

namespace fake_driver {
namespace {

int attribute(CUdevice_attribute which, int device) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return device == 0 ? 9 : 8;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return device == 0 ? 0 : 6;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return device == 0 ? 232448 : 101376;
    case CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z: return 64;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X: return 2147483647;
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y:
    case CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z: return 65535;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return device == 0 ? 1 : 0;
    case CU_DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED: return get_state().has_memory_pools ? 1 : 0;
    default: return 1024;
  }
}

/// A context that ends with objects in it hides a leak, unless it is cumod's last use of a primary one.
void check_empty(std::uintptr_t context) {
  discard_operations(context);
  for (const auto& [handle, object] : get_state().objects) {
    if (object.owner == context) get_state().violations.push_back("a " + object.kind + " outlived its context");
  }
  remove_owned_by(context);
}

void add_device_handlers(Handlers& on) {
  on.cuInit = [](unsigned) {
    const std::string chosen = cumod::detail::get_environment_variable("FAKE_DRIVER_INIT");
    return chosen.empty() ? CUDA_SUCCESS : static_cast<CUresult>(std::stoi(chosen));
  };
  on.cuGetErrorName = [](CUresult, const char** name) { return set_output(name, "CUDA_ERROR"); };
  on.cuGetErrorString = [](CUresult, const char** text) { return set_output(text, "from the fake driver"); };
  on.cuDeviceGetCount = [](int* count) { return set_output(count, 2); };
  on.cuDeviceGet = [](CUdevice* device, int ordinal) { return set_output(device, ordinal); };
  on.cuDeviceGetName = [](char* name, int size, CUdevice device) {
    return std::snprintf(name, static_cast<std::size_t>(size), "Fake GPU %d", device) > 0 ? CUDA_SUCCESS
                                                                                          : CUDA_ERROR_UNKNOWN;
  };
  on.cuDeviceGetAttribute = [](int* value, CUdevice_attribute which, CUdevice device) {
    return set_output(value, attribute(which, device));
  };
  on.cuDeviceTotalMem = [](std::size_t* size, CUdevice) { return set_output(size, std::size_t{80} << 30U); };
  on.cuDevicePrimaryCtxRetain = [](CUcontext* context, CUdevice device) {
    const auto index = static_cast<std::size_t>(device);
    std::uintptr_t& primary = get_state().primaries.at(index);
    if (primary == 0) primary = to_key(create_context(device));
    if (Object& object = find_object(primary, "context"); object.id == 0) object.id = ++get_state().last_handle;
    ++get_state().primary_users.at(index);
    return set_output(context, std::bit_cast<CUcontext>(primary));
  };
  on.cuDevicePrimaryCtxRelease = [](CUdevice device) {
    const auto index = static_cast<std::size_t>(device);
    if (--get_state().primary_users.at(index) > 0) return CUDA_SUCCESS;
    check_empty(get_state().primaries.at(index));
    find_object(get_state().primaries.at(index), "context").settings.clear();
    return CUDA_SUCCESS;
  };
}

void add_green_handlers(Handlers& on) {
  on.cuDeviceGetDevResource = [](CUdevice, CUdevResource* whole, CUdevResourceType) {
    return set_output(&whole->sm.smCount, 132);
  };
  on.cuDevSmResourceSplitByCount = [](CUdevResource* shares, unsigned* count, const CUdevResource* whole,
                                      CUdevResource*, unsigned, unsigned least) {
    const unsigned share = (least + 7) / 8 * 8;
    *count = std::min(*count, whole->sm.smCount / share);
    for (CUdevResource& resource : std::span(shares, *count)) resource.sm.smCount = share;
    return CUDA_SUCCESS;
  };
  on.cuDevResourceGenerateDesc = [](auto...) { return CUDA_SUCCESS; };
  on.cuGreenCtxCreate = [](CUgreenCtx* green, CUdevResourceDesc, CUdevice device, unsigned) {
    return set_output(green, std::bit_cast<CUgreenCtx>(add_object({"context", get_current_owner(), device})));
  };
  on.cuCtxFromGreenCtx = [](CUcontext* context, CUgreenCtx green) {
    return set_output(context, std::bit_cast<CUcontext>(green));
  };
  on.cuGreenCtxDestroy = [](CUgreenCtx green) {
    if (!get_pending_operations(to_key(green)).empty())
      get_state().violations.emplace_back("a busy green context was destroyed");
    discard_operations(to_key(green));
    return remove_object(to_key(green), "context");
  };
}

}  // namespace

void add_context_handlers(Handlers& on) {
  add_device_handlers(on);
  add_green_handlers(on);
  on.cuCtxCreate = [](CUcontext* context, unsigned, CUdevice device) {
    if (is_memory_exhausted()) return CUDA_ERROR_OUT_OF_MEMORY;
    return set_output(context, get_context_stack().emplace_back(create_context(device)));
  };
  on.cuCtxDestroy = [](CUcontext context) {
    check_empty(to_key(context));
    std::erase(get_context_stack(), context);
    return remove_object(to_key(context), "context");
  };
  on.cuCtxGetCurrent = [](CUcontext* context) { return set_output(context, get_current_context()); };
  on.cuCtxPushCurrent = [](CUcontext context) {
    if (find_object(to_key(context), "context").owner != 0 && is_current_on_another_thread(context))
      get_state().violations.emplace_back("a green context was current on two threads");
    get_context_stack().push_back(context);
    return CUDA_SUCCESS;
  };
  on.cuCtxPopCurrent = [](CUcontext* context) {
    *context = get_current_context();
    get_context_stack().pop_back();
    return CUDA_SUCCESS;
  };
  on.cuCtxGetId = [](CUcontext context, unsigned long long* id) {
    *id = find_object(to_key(context), "context").id;
    return *id != 0 ? CUDA_SUCCESS : CUDA_ERROR_CONTEXT_IS_DESTROYED;
  };
  on.cuCtxGetDevice = [](CUdevice* device) {
    return set_output(device, find_object(get_current_owner(), "context").device);
  };
  on.cuCtxGetLimit = [](std::size_t* value, CUlimit which) {
    return set_output(value,
                      find_object(get_current_owner(), "context").settings.try_emplace(which, 2048).first->second);
  };
  on.cuCtxSetLimit = [](CUlimit which, std::size_t value) {
    return set_output(&find_object(get_current_owner(), "context").settings[which], value);
  };
  on.cuCtxEnablePeerAccess = [](CUcontext peer, unsigned) {
    const bool same_gpu =
        find_object(to_key(peer), "context").device == find_object(get_current_owner(), "context").device;
    return same_gpu ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED : CUDA_SUCCESS;
  };
}

}  // namespace fake_driver
