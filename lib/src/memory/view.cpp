#include "memory/view.hpp"

#include "memory/memory_pools.hpp"
#include "support/error.hpp"

namespace cumod::detail {
namespace {

/// What the driver knows about an address, as seen from the current context. All members are zero for pageable memory.
struct PointerAttributes {
  explicit PointerAttributes(CUdeviceptr address) {
    std::array keys{CU_POINTER_ATTRIBUTE_MEMORY_TYPE,      CU_POINTER_ATTRIBUTE_IS_MANAGED,
                    CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,   CU_POINTER_ATTRIBUTE_CONTEXT,
                    CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE,   CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
                    CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
    std::array<void*, keys.size()> values{&memory_type, &is_managed,     &device_ordinal, &context,
                                          &pool,        &device_address, &range_start,    &range_bytes};
    cuda().cuPointerGetAttributes(keys.size(), keys.data(), values.data(), address);
  }

  unsigned memory_type = 0;  ///< A `CUmemorytype`.
  unsigned is_managed = 0;
  int device_ordinal = 0;
  CUcontext context = nullptr;  ///< Null for memory of a pool and for virtual memory.
  CUmemoryPool pool = nullptr;
  CUdeviceptr device_address = 0;  ///< Zero if kernels of the current context cannot access it.
  CUdeviceptr range_start = 0;     ///< Of the allocation, or of the reservation that it is mapped into.
  std::size_t range_bytes = 0;
};

/// Returns the end of the allocation or mapping that contains `address`, or `address` if there is none.
CUdeviceptr find_allocation_end(CUdeviceptr address, const PointerAttributes& attributes) {
  if (attributes.memory_type == 0) return address;
  CUdeviceptr start = attributes.range_start;
  std::size_t size_bytes = attributes.range_bytes;
  // For a pool and for virtual memory, the range attributes describe the whole reservation, holes included.
  if (attributes.memory_type == CU_MEMORYTYPE_DEVICE && attributes.is_managed == 0 &&
      cuda().cuMemGetAddressRange.call_unchecked(&start, &size_bytes, address) != CUDA_SUCCESS &&
      (attributes.context == nullptr || attributes.pool != nullptr)) {
    return address;
  }
  return std::max<CUdeviceptr>(address, start + size_bytes);
}

void check_accessible(const ContextState& context, CUdeviceptr address, const PointerAttributes& attributes) {
  if (attributes.memory_type != CU_MEMORYTYPE_DEVICE || attributes.is_managed != 0) return;
  std::string owner = fmt::format("another context on GPU {}", attributes.device_ordinal);
  bool is_accessible = attributes.device_address != 0;
  for (const auto& other : ContextState::list_all()) {
    const DriverPool* pool = get_device_allocator(*other).find_pool();
    const bool is_owner =
        other->get_handle() == attributes.context || (pool != nullptr && pool->get_handle() == attributes.pool);
    if (!is_owner || !other->is_alive()) continue;
    owner = other->get_root().get_name();
    // The driver maps a pool into every context of its device, but cumod orders its reuse only with peers.
    const bool is_same_device = other->get_device().ordinal == context.get_device().ordinal;
    if (!context.can_access(*other) && (attributes.pool != nullptr || (is_same_device && !context.is_borrowed())))
      is_accessible = false;
  }
  if (is_accessible) return;
  throw_error(
      ErrorCode::wrong_context,
      "view: address {:#x} belongs to {}, which kernels of {} cannot access. Create the view in that context, or call "
      "enable_peer_access.",
      address, owner, context.get_name());
}

}  // namespace

void validate_view(ContextState& context, CUdeviceptr address, std::size_t size_bytes) {
  for (std::size_t offset = 0; offset < size_bytes;) {
    const PointerAttributes attributes(address + offset);
    check_accessible(context, address + offset, attributes);
    const CUdeviceptr end = find_allocation_end(address + offset, attributes);
    if (end == address + offset) {
      throw_error(
          ErrorCode::invalid_argument,
          "view: the range of {} bytes at {:#x} is not all memory that CUDA allocated or registered: offset {} is "
          "pageable, freed or unmapped.",
          size_bytes, address, offset);
    }
    offset = end - address;
  }
  if (size_bytes != 0 && get_device_allocator(context).overlaps_dropped_block(address, size_bytes)) {
    throw_error(
        ErrorCode::invalid_argument,
        "view: the range of {} bytes at {:#x} overlaps a buffer whose last handle was dropped. Keep a handle of it.",
        size_bytes, address);
  }
}

}  // namespace cumod::detail
