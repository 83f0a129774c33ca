#include "memory/buffers.hpp"

#include "memory/memory_pools.hpp"
#include "memory/view.hpp"

namespace cumod::detail {
namespace {

using MemoryKind = ContextState::MemoryKind;

struct DeviceBuffer : TrackedResource {
  using TrackedResource::TrackedResource;
  ~DeviceBuffer() {
    if (block.address != 0) get_device_allocator(*context).deallocate(block, *usage);
  }

  void assign(const DeviceBlock& allocated) {
    block = allocated;
    value = allocated.address;
  }

  DeviceBlock block;
};

struct PinnedAllocation : TrackedResource {
  using TrackedResource::TrackedResource;
  ~PinnedAllocation() {
    if (value == 0) return;
    context->defer_release(MemoryKind::host, size_bytes, *usage,
                           [data = std::bit_cast<void*>(value)] { cuda().cuMemFreeHost.call_unchecked(data); });
  }
};

struct View : TrackedResource {
  using TrackedResource::TrackedResource;
  ~View() {
    // Destroying the function releases the owner.
    if (owner) context->defer_release(MemoryKind::device, size_bytes, *usage, [retained = std::move(owner)] {});
  }

  std::shared_ptr<const void> owner;
};

[[noreturn]] void throw_out_of_device_memory(ContextState& context, std::size_t size_bytes) {
  const RelaxedCaptureContextScope scope(context.get_root());
  get_device_allocator(context).trim(0);  // The failed allocation may have grown the pool.
  std::size_t total_bytes = 0;
  const std::size_t free_bytes = call_for_result(cuda().cuMemGetInfo, &total_bytes);
  throw Error(ErrorCode::out_of_memory,
              fmt::format("Cannot allocate {} bytes on {}: {} of its {} bytes are free.", size_bytes,
                          context.get_device().description, free_bytes, context.get_device().memory_bytes),
              CUDA_ERROR_OUT_OF_MEMORY);
}

/// `stream_scope` is null for a buffer that every stream may use at once.
void allocate_block(DeviceBuffer& buffer, const StreamScope* stream_scope) {
  if (buffer.size_bytes == 0) return;
  ContextState& context = *buffer.context;
  DeviceAllocator& allocator = get_device_allocator(context);
  std::optional<AllocationStream> stream;
  if (stream_scope != nullptr) {
    stream = {stream_scope->get_native(), stream_scope->get_tracker()->get_id()};
    stream_scope->require_barrier();
  }
  if (const auto cached = allocator.take_cached(buffer.size_bytes, stream)) return buffer.assign(*cached);

  if (buffer.size_bytes > context.get_device().memory_bytes) throw_out_of_device_memory(context, buffer.size_bytes);
  context.limit_deferred_releases(MemoryKind::device);
  const auto allocate = [&] {
    const ContextScope scope(context);
    // A trim has to wait for the frees that the allocator queues in the stream.
    const ScopeExit record_use([&] {
      if (stream_scope != nullptr) stream_scope->record_use();
    });
    return allocator.allocate(buffer.size_bytes, stream);
  };
  try {
    buffer.assign(context.call_with_memory_retry(allocate));
  } catch (const Error& error) {
    if (error.code() != ErrorCode::out_of_memory) throw;
    throw_out_of_device_memory(context, buffer.size_bytes);
  }
  allocator.enforce_bound();
}

}  // namespace

ResourcePointer create_device_buffer(const std::shared_ptr<ContextState>& context, std::size_t size_bytes,
                                     std::optional<StreamRef> stream) {
  auto buffer = std::make_shared<DeviceBuffer>(context, Resource::Kind::buffer, size_bytes);
  if (!stream) {
    context->check_alive();
    allocate_block(*buffer, nullptr);
    return buffer;
  }
  const StreamScope stream_scope(*context, *stream, StreamScope::Purpose::stream_only);
  // A captured allocation would belong to the graph, not to the handle, so the graph shares an ordinary one.
  allocate_block(*buffer, stream_scope.is_capturing() ? nullptr : &stream_scope);
  stream_scope.retain_if_capturing(buffer);
  return buffer;
}

ResourcePointer create_pinned_buffer(const std::shared_ptr<ContextState>& context, std::size_t size_bytes) {
  const RelaxedCaptureContextScope scope(context->get_root());
  context->limit_deferred_releases(MemoryKind::host);
  auto buffer = std::make_shared<PinnedAllocation>(context, Resource::Kind::pinned_buffer, size_bytes);
  if (size_bytes == 0) return buffer;
  void* data = nullptr;
  const CUresult result = context->call_with_memory_retry([&] {
    return cuda().cuMemHostAlloc.call_unchecked(&data, size_bytes,
                                                CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP);
  });
  if (result == CUDA_ERROR_OUT_OF_MEMORY) {
    throw Error(ErrorCode::out_of_memory,
                fmt::format("allocate_pinned: cannot page-lock {} bytes of host memory.", size_bytes), result);
  }
  cuda().cuMemHostAlloc.check(result);
  buffer->value = std::bit_cast<CUdeviceptr>(data);
  return buffer;
}

ResourcePointer create_view(const std::shared_ptr<ContextState>& context, CUdeviceptr address, std::size_t size_bytes,
                            std::shared_ptr<const void> owner) {
  const RelaxedCaptureContextScope scope(*context);
  if (owner) context->limit_deferred_releases(MemoryKind::device);
  validate_view(*context, address, size_bytes);
  auto view = std::make_shared<View>(context, Resource::Kind::buffer, size_bytes);
  view->value = address;
  view->owner = std::move(owner);
  view->expose();
  return view;
}

}  // namespace cumod::detail
