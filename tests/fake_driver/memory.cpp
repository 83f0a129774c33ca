// Allocations, memory pools, copies and arrays.
#include <sys/mman.h>

#include <cstring>

#include "fake_driver/state.hpp"

namespace fake_driver {
namespace {

/// Tests allocate gibibytes that they never touch.
constexpr std::size_t min_mapped_bytes = 1 << 20;
constexpr std::size_t default_capacity_bytes = std::size_t{80} << 30U;

const Object* find_allocation(CUdeviceptr address) {
  auto found = get_state().objects.upper_bound(address);
  if (found == get_state().objects.begin()) return nullptr;
  --found;
  return address - found->first < found->second.size_bytes ? &found->second : nullptr;
}

std::size_t get_capacity_bytes() { return get_state().capacity != 0 ? get_state().capacity : default_capacity_bytes; }

/// A pool counts what it has reserved. Memory that a stream freed serves only that stream until the free has run.
std::size_t get_busy_bytes(const Object& pool) {
  std::size_t size_bytes = pool.used_bytes;
  for (const auto& [stream, freed_bytes] : pool.stream_freed_bytes) size_bytes += freed_bytes;
  return size_bytes;
}

void add_pool_handlers(Handlers& on) {
  on.cuMemPoolCreate = [](CUmemoryPool* pool, const CUmemPoolProps* properties) {
    return set_output(pool,
                      std::bit_cast<CUmemoryPool>(add_object({.kind = "pool", .device = properties->location.id})));
  };
  on.cuMemPoolDestroy = [](CUmemoryPool pool) { return remove_object(to_key(pool), "pool"); };
  on.cuMemPoolSetAttribute = [](CUmemoryPool pool, auto...) { return find_object(to_key(pool), "pool"), CUDA_SUCCESS; };
  on.cuMemPoolGetAttribute = [](CUmemoryPool pool, CUmemPool_attribute, void* value) {
    return set_output(static_cast<cuuint64_t*>(value), find_object(to_key(pool), "pool").reserved_bytes);
  };
  on.cuMemPoolSetAccess = [](CUmemoryPool pool, const CUmemAccessDesc* access, std::size_t) {
    return set_output(&find_object(to_key(pool), "pool").settings[access->location.id], access->flags);
  };
  on.cuMemPoolTrimTo = [](CUmemoryPool handle, std::size_t kept_bytes) {
    Object& pool = find_object(to_key(handle), "pool");
    return set_output(&pool.reserved_bytes, std::min(pool.reserved_bytes, std::max(get_busy_bytes(pool), kept_bytes)));
  };
  on.cuMemAllocFromPoolAsync = [](CUdeviceptr* address, std::size_t size_bytes, CUmemoryPool handle, CUstream stream) {
    Object& pool = find_object(to_key(handle), "pool");
    if (resolve_stream(stream).is_capturing) get_state().violations.emplace_back("an allocation was captured");
    std::size_t& freed_bytes = pool.stream_freed_bytes[resolve_stream(stream).id];
    const std::size_t reused_bytes = std::min(freed_bytes, size_bytes);
    const std::size_t reserved_bytes = std::max(pool.reserved_bytes, get_busy_bytes(pool) + size_bytes - reused_bytes);
    if (get_device_bytes() + reserved_bytes - pool.reserved_bytes > get_capacity_bytes())
      return CUDA_ERROR_OUT_OF_MEMORY;
    freed_bytes -= reused_bytes;
    pool.reserved_bytes = reserved_bytes;
    pool.used_bytes += size_bytes;
    *address = allocate("memory", 0, size_bytes);
    find_object(*address, "memory").pool = to_key(handle);
    find_object(*address, "memory").device = pool.device;
    return CUDA_SUCCESS;
  };
  on.cuMemFreeAsync = [](CUdeviceptr address, CUstream stream) {
    Object& memory = find_object(address, "memory");
    Object& pool = find_object(memory.pool, "pool");
    const unsigned long long stream_id = resolve_stream(stream).id;
    const auto release = [address, stream_id, size_bytes = memory.size_bytes, pool_handle = memory.pool] {
      check_not_in_use(address, size_bytes, "buffer");
      remove_object(address, "freed memory");
      if (const auto owner = get_state().objects.find(pool_handle); owner != get_state().objects.end()) {
        std::size_t& freed_bytes = owner->second.stream_freed_bytes[stream_id];
        if ((freed_bytes -= std::min(freed_bytes, size_bytes)) == 0) owner->second.stream_freed_bytes.erase(stream_id);
      }
    };
    memory.kind = "freed memory";
    pool.used_bytes -= memory.size_bytes;
    pool.stream_freed_bytes[stream_id] += memory.size_bytes;
    const auto& frontier = resolve_stream(stream).frontier;
    const bool is_idle = resolve_stream(stream).flags == CU_STREAM_NON_BLOCKING &&
                         std::ranges::all_of(frontier, [](const auto& operation) { return operation->is_complete; });
    if (is_idle) {
      release();
    } else if (!enqueue(stream, {}, release)) {
      get_state().violations.emplace_back("a free was captured");
    }
    return CUDA_SUCCESS;
  };
}

bool is_reachable(const Object& memory, const Object& stream) {
  const int device = find_object(stream.owner, "context").device;
  return memory.pool == 0 || memory.device == device || find_object(memory.pool, "pool").settings.contains(device);
}

/// The source is read when the copy runs, even if it is pageable: CUDA promises no more.
CUresult enqueue_copy(CUstream stream, CUdeviceptr to, CUdeviceptr from, std::size_t size_bytes,
                      const std::vector<std::uintptr_t>& device_addresses) {
  enqueue(stream, {to, from}, [=] {
    if (std::ranges::all_of(device_addresses,
                            [&](auto address) { return access_memory(address, size_bytes) != nullptr; }))
      std::memmove(std::bit_cast<void*>(to), std::bit_cast<const void*>(from), size_bytes);
  });
  return CUDA_SUCCESS;
}

void add_copy_handlers(Handlers& on) {
  on.cuMemcpyAsync = [](CUdeviceptr to, CUdeviceptr from, std::size_t size_bytes, CUstream stream) {
    for (const Object* memory : {find_allocation(to), find_allocation(from)}) {
      if (memory != nullptr && !is_reachable(*memory, resolve_stream(stream))) return CUDA_ERROR_INVALID_VALUE;
    }
    return enqueue_copy(stream, to, from, size_bytes, {to, from});
  };
  on.cuMemcpyPeerAsync = [](CUdeviceptr to, CUcontext, CUdeviceptr from, CUcontext, std::size_t size_bytes,
                            CUstream stream) {
    return enqueue_copy(stream, to, from, size_bytes, {to, from});
  };
  on.cuMemcpyHtoDAsync = [](CUdeviceptr to, const void* from, std::size_t size_bytes, CUstream stream) {
    return enqueue_copy(stream, to, to_key(from), size_bytes, {to});
  };
  on.cuMemcpyDtoHAsync = [](void* to, CUdeviceptr from, std::size_t size_bytes, CUstream stream) {
    enqueue_copy(stream, to_key(to), from, size_bytes, {from});
    mark_read(stream);
    return CUDA_SUCCESS;
  };
  on.cuMemcpy2DAsync = [](const CUDA_MEMCPY2D* job, CUstream stream) {
    const bool is_write = job->dstMemoryType == CU_MEMORYTYPE_ARRAY;
    const CUdeviceptr array = to_key(is_write ? job->dstArray : job->srcArray);
    return enqueue_copy(stream, is_write ? array : to_key(job->dstHost), is_write ? to_key(job->srcHost) : array,
                        job->WidthInBytes * job->Height, {array});
  };
  const auto set = []<class Word>(CUdeviceptr to, Word word, std::size_t count, CUstream stream) {
    enqueue(stream, {to}, [=] {
      if (auto* words = static_cast<Word*>(access_memory(to, count * sizeof word))) std::fill_n(words, count, word);
    });
    return CUDA_SUCCESS;
  };
  on.cuMemsetD8Async = set;
  on.cuMemsetD16Async = set;
  on.cuMemsetD32Async = set;
}

CUresult get_pointer_attributes(unsigned count, const CUpointer_attribute* keys, void** values, CUdeviceptr address) {
  const Object* memory = find_allocation(address);
  if (memory == nullptr || memory->kind == "freed memory") return CUDA_SUCCESS;
  const bool is_host = memory->kind == "pinned";
  const std::uintptr_t context = memory->kind == "globals" ? find_object(memory->owner, "module").owner : memory->owner;
  const bool is_accessible =
      is_host || (memory->pool != 0 ? is_reachable(*memory, resolve_stream(nullptr)) : context == get_current_owner());
  for (unsigned index = 0; index < count; ++index) {
    const auto set = [&](auto value) { std::memcpy(values[index], &value, sizeof value); };
    switch (keys[index]) {
      case CU_POINTER_ATTRIBUTE_MEMORY_TYPE: set(is_host ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: set(memory->device); break;
      case CU_POINTER_ATTRIBUTE_CONTEXT: set(context); break;
      case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE: set(memory->pool); break;
      case CU_POINTER_ATTRIBUTE_DEVICE_POINTER: set(is_accessible ? address : 0); break;
      case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: set(memory->storage.get()); break;
      case CU_POINTER_ATTRIBUTE_RANGE_SIZE: set(memory->size_bytes); break;
      default: break;
    }
  }
  return CUDA_SUCCESS;
}

template <class Handle>
CUresult allocate_on_device(Handle* handle, const char* kind, std::size_t size_bytes) {
  if (get_device_bytes() + size_bytes > get_capacity_bytes()) return CUDA_ERROR_OUT_OF_MEMORY;
  return set_output(handle, std::bit_cast<Handle>(allocate(kind, get_current_owner(), size_bytes)));
}

}  // namespace

std::uintptr_t allocate(const char* kind, std::uintptr_t owner, std::size_t size_bytes) {
  Object object{.kind = kind, .owner = owner, .size_bytes = size_bytes};
  if (size_bytes < min_mapped_bytes) {
    object.storage = std::make_shared<std::byte[]>(size_bytes);
  } else {
    constexpr int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    object.storage = {::mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, flags, -1, 0),
                      [size_bytes](void* start) { ::munmap(start, size_bytes); }};
  }
  return add_object(std::move(object));
}

void* access_memory(CUdeviceptr address, std::size_t size_bytes) {
  const Object* memory = find_allocation(address);
  if (size_bytes == 0 || (memory != nullptr && memory == find_allocation(address + size_bytes - 1)))
    return std::bit_cast<void*>(address);
  get_state().violations.emplace_back("queued work accessed memory that is not allocated");
  return nullptr;
}

std::size_t get_device_bytes() {
  const std::scoped_lock lock(get_state().mutex);
  std::size_t size_bytes = 0;
  for (const auto& [handle, object] : get_state().objects) {
    if ((object.kind == "memory" && object.pool == 0) || object.kind == "array" || object.kind == "globals")
      size_bytes += object.size_bytes;
    size_bytes += object.reserved_bytes;
  }
  return size_bytes;
}

bool is_memory_exhausted() { return get_state().capacity != 0 && get_device_bytes() >= get_state().capacity; }

void add_memory_handlers(Handlers& on) {
  add_pool_handlers(on);
  add_copy_handlers(on);
  on.cuMemAlloc = [](CUdeviceptr* address, std::size_t size) { return allocate_on_device(address, "memory", size); };
  on.cuMemFree = [](CUdeviceptr address) {
    if (const Object& memory = find_object(address, "memory"); memory.pool != 0)
      find_object(memory.pool, "pool").used_bytes -= memory.size_bytes;
    return release_object(address, "memory");
  };
  on.cuMemGetInfo = [](std::size_t* free_bytes, std::size_t* total_bytes) {
    *total_bytes = get_capacity_bytes();
    return set_output(free_bytes, *total_bytes - std::min(*total_bytes, get_device_bytes()));
  };
  on.cuMemHostAlloc = [](void** address, std::size_t size_bytes, unsigned) {
    if (size_bytes > default_capacity_bytes) return CUDA_ERROR_OUT_OF_MEMORY;
    return set_output(address, std::bit_cast<void*>(allocate("pinned", get_current_owner(), size_bytes)));
  };
  on.cuMemFreeHost = [](void* address) { return release_object(to_key(address), "pinned"); };
  on.cuPointerGetAttributes = get_pointer_attributes;
  on.cuMemGetAddressRange = [](CUdeviceptr* start, std::size_t* size_bytes, CUdeviceptr address) {
    const Object* memory = find_allocation(address);
    if (memory == nullptr) return CUDA_ERROR_NOT_FOUND;
    *size_bytes = memory->size_bytes;
    return set_output(start, to_key(memory->storage.get()));
  };
  on.cuArray3DCreate = [](CUarray* array, const CUDA_ARRAY3D_DESCRIPTOR* shape) {
    return allocate_on_device(array, "array", shape->Width * shape->Height * shape->NumChannels * sizeof(float));
  };
  on.cuArrayDestroy = [](CUarray array) { return release_object(to_key(array), "array"); };
  on.cuTexObjectCreate = [](CUtexObject* texture, auto...) { return create_object(texture, "texture"); };
  on.cuTexObjectDestroy = [](CUtexObject texture) { return release_object(texture, "texture"); };
  on.cuSurfObjectCreate = [](CUsurfObject* surface, auto) { return create_object(surface, "surface"); };
  on.cuSurfObjectDestroy = [](CUsurfObject surface) { return release_object(surface, "surface"); };
}

}  // namespace fake_driver
